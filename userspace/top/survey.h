/* SPDX-License-Identifier: MIT */
/* A survey: the status of the processes at one moment. */
#ifndef TOP_SURVEY_H
#define TOP_SURVEY_H

#include <sys/types.h>

#include "status.h"

struct usage {
    uint64_t posted, reissued, waits, plain, requests[2];
};

/* One library in one process. Its texts are printable ASCII, and need no escaping in JSON. */
struct row {
    pid_t pid;
    const void *status; /* its address in the process, which identifies the row */
    char user[33], command[16], library[32];
    enum flexsc__engine engine;
    char engine_reason[200], reason_code[32], reason[200];
    struct usage usage; /* since the process began */
};

struct survey {
    struct row *rows;
    size_t count;
};

/* Adds the process's rows, if it has any. Returns 0 or a negative error number. */
int survey_process(struct survey *survey, pid_t pid);
/* /proc answers for a thread's ID too, but the counts are those of its whole process. */
pid_t process_of(pid_t id);
bool has_row_for(const struct survey *survey, pid_t pid);
/* Returns false if there were processes that the user may not read. */
bool survey_all(struct survey *survey);
/* Returns how much the row's counts have grown since an earlier survey, which may lack the row. */
struct usage usage_since(const struct survey *earlier, const struct row *row);

#endif
