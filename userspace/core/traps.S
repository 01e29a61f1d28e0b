/* SPDX-License-Identifier: MIT */
/* The parts of tasks.c that have to be in assembly. */
#include <sys/syscall.h>

#include "function.inc"

#define RESTART -512

function flexsc__clone
    mov %rcx, %r10
    mov $SYS_clone, %eax
    syscall
    test %rax, %rax
    jz 1f
    ret
1:  .cfi_undefined rip
    mov %r9, %rdi
    call *%r8
    xor %edi, %edi
    mov $SYS_exit, %eax
    syscall
end flexsc__clone

/*
 * A signal that arrives between the test of `stop` and the `syscall` would not interrupt the call.
 * So its handler calls flexsc__break_call(), which moves from anywhere in that window to
 * flexsc__window_closed.
 */
function flexsc__make_breakable
    mov %rsi, %rcx
    load_call %rdi
    .globl flexsc__window_start, flexsc__window_end, flexsc__window_closed
    .hidden flexsc__window_start, flexsc__window_end, flexsc__window_closed
flexsc__window_start:
    jrcxz 1f
    cmpl $0, (%rcx)
    jne flexsc__window_closed
1:  syscall
flexsc__window_end:
    ret
flexsc__window_closed:
    mov $RESTART, %rax
    ret
end flexsc__make_breakable

/*
 * Unwinders recognise a signal frame by the restorer's exact bytes, provided that no unwind entry
 * covers them or the byte before. The nop is that byte.
 */
    nop
    .globl flexsc__restorer
    .hidden flexsc__restorer
flexsc__restorer:
    movq $SYS_rt_sigreturn, %rax
    syscall
