/* SPDX-License-Identifier: MIT */
#ifndef FAILURE_H
#define FAILURE_H

#define CANNOT_RUN 126 /* the exit status, as from a shell */

/* Set to its own ID by a launcher, whose command then has that ID too. */
#define COMMAND_PID "FLEXSC_COMMAND_PID"
#define POSTED_NOTHING "this process posted nothing"
#define OWN_INSTRUCTIONS "it is written in Go, which has its own syscall instructions"

#endif
