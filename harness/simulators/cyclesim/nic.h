/* SPDX-License-Identifier: MIT */
/* What the network card does to memory, which no callback of QEMU's shows. */
#ifndef CYCLESIM_NIC_H
#define CYCLESIM_NIC_H

/* Takes the lines that the card has written since the last call out of the caches. */
void nic_follow_dma(void);

#endif
