/* SPDX-License-Identifier: MIT */
/* flexsc__wake(), for code that has no stack. The owner is in %esi. It changes what a trap does. */

/* These are from a header that the assembler cannot read. */
#define FLEXSC_NR_WAIT 1001
#define FLEXSC_WAIT_WAKE 1

.macro flexsc_wake
    mov $FLEXSC_NR_WAIT, %eax
    mov $FLEXSC_WAIT_WAKE, %edi
    xor %edx, %edx
    syscall
.endm
