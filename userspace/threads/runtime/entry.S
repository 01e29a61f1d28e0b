/* SPDX-License-Identifier: MIT */
/* The ways into and out of the runtime that C cannot express. */
#include <asm/errno.h>
#include <sys/syscall.h>

#include "function.inc"
#include "offsets.h"

#define RED_ZONE 128

/*
 * A stub jumps here with rcx at a `syscall` instruction, and r11 just after the original one. That
 * instruction is then run or skipped. Like it, this changes only rax, rcx and r11.
 */
    .p2align 6
function intercept
    .cfi_def_cfa_offset 0
    .cfi_register rip, r11
    lea -RED_ZONE(%rsp), %rsp
    .cfi_adjust_cfa_offset RED_ZONE
    pushfq
    .cfi_adjust_cfa_offset 8
    push %r11
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rip, 0
    save rcx
    mov this_thread@gottpoff(%rip), %rcx
    mov %r11, %fs:THREAD_SITE(%rcx)
    .globl intercept_noted
    .hidden intercept_noted
intercept_noted:

    /*
     * While the thread has allowance left, a plain call traps from here. Under light load the
     * caches are cold, so this path runs as little of the runtime as it can.
     */
    cmpb $0, %fs:THREAD_ALLOWANCE(%rcx)
    je 1f
    cmp $NR_ROUTES, %rax
    jae 1f
    bt %eax, traps_at_home(%rip)
    jnc 1f
    decb %fs:THREAD_ALLOWANCE(%rcx)
    mov %ax, %fs:THREAD_NATIVE_NR(%rcx)
    .cfi_remember_state
    restore rcx
    restore r11
    .cfi_register rip, r11
    popfq
    .cfi_adjust_cfa_offset -8
    lea RED_ZONE(%rsp), %rsp
    .cfi_adjust_cfa_offset -RED_ZONE
    jmp *%rcx
    .cfi_restore_state
1:
    .irp register, r9, r8, r10, rdx, rsi, rdi, rax
    save \register
    .endr
    mov %rsp, %rdi

    save rbp
    mov %rsp, %rbp
    .cfi_def_cfa_register rbp
    and $-16, %rsp
    cld
    call dispatch
    mov %rbp, %rsp
    .cfi_def_cfa_register rsp

    .irp register, rbp, rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11
    restore \register
    .endr
    .cfi_register rip, r11
    popfq
    .cfi_adjust_cfa_offset -8
    lea RED_ZONE(%rsp), %rsp
    .cfi_adjust_cfa_offset -RED_ZONE
    jmp *%rcx
end intercept

/*
 * A signal that comes between the test and the call would not interrupt the call. So its handler
 * moves a thread that is anywhere in the window to `window_closed`.
 */
function make_unless_signalled
    mov %rsi, %rcx
    load_call %rdi
    .globl window_start, window_end, window_closed
    .hidden window_start, window_end, window_closed
window_start:
    testb $ATTENTION_SIGNALLED, THREAD_ATTENTION(%rcx)
    jnz window_closed
    syscall
window_end:
    ret
window_closed:
    mov $-EINTR, %rax
    ret
end make_unless_signalled

/* The child is on a new stack, so it goes straight back to libc, with the registers of the call. */
function clone_thread
    load_call %rdi
    syscall
    test %rax, %rax
    jz 1f
    ret
1:  .cfi_undefined rip
    mov this_thread@gottpoff(%rip), %rcx
    jmp *%fs:THREAD_CONTINUATION(%rcx)
end clone_thread

/* Both parent and child return from this `syscall`, and may change only rcx and r11. */
function spawn
    .cfi_undefined rip
    syscall
    mov this_thread@gottpoff(%rip), %r11
    mov %fs:THREAD_CONTINUATION(%r11), %rcx
    test %rax, %rax
    jz 2f
    cmpb $LENT_TO_SPAWN, %fs:THREAD_LENT(%r11)
    jne 3f
    movb $0, %fs:THREAD_LENT(%r11)
2:  jmp *%rcx
3:  cmp $-EAGAIN, %rax
    je 1f
    jmp *%rcx
1:  movb $1, %fs:THREAD_REFUSED(%r11)
    movzwl %fs:THREAD_NATIVE_NR(%r11), %eax
    mov %fs:THREAD_SITE(%r11), %r11
    sub $2, %rcx
    jmp intercept
end spawn

/* These are offsets in the kernel's struct ucontext. */
#define CONTEXT_STACK_FLAGS 24
#define CONTEXT_RSP 160
#define CONTEXT_RIP 168
#define CONTEXT_CS 184
#define CONTEXT_SS 190
#define CONTEXT_MASK 296
#define CONTEXT_SIZE 304
/* Given invalid flags, the kernel leaves the alternate stack as it is. */
#define INVALID_STACK_FLAGS 3

/* Builds a signal frame and returns through it, which also resets the floating-point unit. */
function set_mask_by_return
    .irp register, rbx, rbp, r12, r13, r14, r15
    save \register
    .endr
    mov %rdi, %rsi
    mov %rsp, %rdx
    sub $CONTEXT_SIZE, %rsp
    .cfi_adjust_cfa_offset CONTEXT_SIZE
    mov %rsp, %rdi
    mov $CONTEXT_SIZE, %ecx
    xor %eax, %eax
    rep stosb
    lea 1f(%rip), %rax
    mov %rax, CONTEXT_RIP(%rsp)
    mov %rdx, CONTEXT_RSP(%rsp)
    mov %cs, CONTEXT_CS(%rsp)
    mov %ss, CONTEXT_SS(%rsp)
    mov %rsi, CONTEXT_MASK(%rsp)
    movl $INVALID_STACK_FLAGS, CONTEXT_STACK_FLAGS(%rsp)
    mov $SYS_rt_sigreturn, %eax
    syscall
    .cfi_adjust_cfa_offset -CONTEXT_SIZE
1:  .irp register, r15, r14, r13, r12, rbp, rbx
    restore \register
    .endr
    ret
end set_mask_by_return

function return_from_signal
    .cfi_undefined rip
    mov %rdi, %rsp
    jmp flexsc__restorer
end return_from_signal
