/* SPDX-License-Identifier: MIT */
/* Assembler macros that keep the unwind tables right. */

    .section .note.GNU-stack, "", @progbits
    .text

.macro function name
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 4
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro save register
    push %\register
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \register, 0
.endm

.macro restore register
    pop %\register
    .cfi_adjust_cfa_offset -8
    .cfi_restore \register
.endm

/* Loads the registers for a trap from a struct flexsc__call. */
.macro load_call from
    mov (\from), %eax
    mov 16(\from), %rsi
    mov 24(\from), %rdx
    mov 32(\from), %r10
    mov 40(\from), %r8
    mov 48(\from), %r9
    mov 8(\from), %rdi
.endm
