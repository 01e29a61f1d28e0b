/* SPDX-License-Identifier: MIT */
/* The calls whose pollution is measured. */
#ifndef POLLUTION_CALLS_H
#define POLLUTION_CALLS_H

typedef void call_function(void);

/* Returns the named call, and creates the file that the calls use. It exits for an unknown name. */
call_function *prepare_call(const char *name);

#endif
