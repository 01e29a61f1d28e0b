/* SPDX-License-Identifier: MIT */
/* What tasks.c cannot say in C. */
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

/* A signal that comes between the test and the call would not interrupt the call by itself. */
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

/* Unwinders know a signal frame by these bytes, if no unwind entry covers them or the one before. */
    nop
    .globl flexsc__restorer
    .hidden flexsc__restorer
flexsc__restorer:
    movq $SYS_rt_sigreturn, %rax
    syscall
