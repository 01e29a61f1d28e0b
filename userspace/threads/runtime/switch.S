/* SPDX-License-Identifier: MIT */
/* Saving a thread's context on its stack, and resuming another. */
#include <sys/syscall.h>

#include "function.inc"
#include "offsets.h"

/* This is copied from <linux/futex.h>, which the assembler cannot read. */
#define FUTEX_WAIT_PRIVATE 128

#define MXCSR 256
#define X87_CONTROL 260
#define X87_STATUS 262
#define X87_EXCEPTIONS 0x3f
#define FLOATING_POINT 264

/*
 * Saves the SSE registers one by one, since FXSAVE would take many times as long. libc keeps
 * nothing in the rest of the vector state across a system call.
 */
.macro save_context
    .irp register, rbp, rbx, r12, r13, r14, r15
    save \register
    .endr
    sub $FLOATING_POINT, %rsp
    .cfi_adjust_cfa_offset FLOATING_POINT
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps %xmm\n, 16 * \n(%rsp)
    .endr
    stmxcsr MXCSR(%rsp)
    fnstcw X87_CONTROL(%rsp)
    fnstsw X87_STATUS(%rsp)
.endm

/* The old context is published last, since another kernel task may resume it at once. */
function switch_context
    save_context
    mov %rsp, %rax
    mov %rsi, %rsp
    mov %rax, (%rdi)

    .globl resume_context
    .hidden resume_context
resume_context:
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps 16 * \n(%rsp), %xmm\n
    .endr
    ldmxcsr MXCSR(%rsp)
    fldcw X87_CONTROL(%rsp)
    fnstsw %ax
    xor X87_STATUS(%rsp), %al
    and $X87_EXCEPTIONS, %al
    jz 1f
    /* The x87 exception flags differ. They can be set only through the slow FLDENV. */
    fnstenv (%rsp)
    xor %al, 4(%rsp)
    fldenv (%rsp)
1:  add $FLOATING_POINT, %rsp
    .cfi_adjust_cfa_offset -FLOATING_POINT
    .irp register, r15, r14, r13, r12, rbx, rbp
    restore \register
    .endr
    ret
end switch_context

/*
 * The call returns on a carrier, while this kernel task sleeps until the thread comes back. It
 * sleeps without touching its stack, which therefore takes no memory until a signal comes.
 */
function sleep_at_home
    save_context
    mov %rdi, %rbx
    mov %rsi, %rbp
    test %rbp, %rbp
    jz 3f
    load_call %rbp
3:  mov %rsp, %rcx
    .cfi_undefined rip
    mov THREAD_HOME_SP(%rbx), %rsp
    mov %rcx, THREAD_SP(%rbx)

    test %rbp, %rbp
    jz 1f
    syscall

1:  mov $SYS_futex, %eax
    lea THREAD_SUMMONED(%rbx), %rdi
    mov $FUTEX_WAIT_PRIVATE, %esi
    xor %edx, %edx
    xor %r10d, %r10d
    syscall
    cmpl $0, THREAD_SUMMONED(%rbx)
    je 1b
    movl $0, THREAD_SUMMONED(%rbx)

    cmpq $0, THREAD_EVICTED(%rbx)
    jne 2f
    mov THREAD_SP(%rbx), %rsp
    mov %rbx, %rdi
    call arrive_home
    jmp resume_context
2:  mov %rbx, %rdi
    call resume_evicted
end sleep_at_home
