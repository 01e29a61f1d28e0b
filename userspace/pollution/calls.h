/* SPDX-License-Identifier: MIT */
/* The calls whose pollution is measured. */
#ifndef POLLUTION_CALLS_H
#define POLLUTION_CALLS_H

typedef void call_function(void);

/* Also makes the file that the calls use. Exits if there is no such call. */
call_function *prepare_call(const char *name);

#endif
