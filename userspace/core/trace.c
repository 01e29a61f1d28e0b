// SPDX-License-Identifier: MIT
/* Like the rest of the core, this file must not call libc. */
#include "trace.h"

#include <fcntl.h>
#include <unistd.h>

#include "core.h"
#include "line.h"
#include "raw.h"
#include "signatures.h"

enum {
    MAX_ERRNO = 4095,
    /* The characters shown of a string. Two paths and the rest of a call then fit in a line. */
    MAX_SHOWN = 160,
    NONE_TAKEN = -1,
};

bool flexsc__tracing;
char flexsc__trace_path[PATH_MAX];

#define NAMED(error) [error] = #error
static const char error_names[][16] = {
    NAMED(EPERM),        NAMED(ENOENT),      NAMED(ESRCH),         NAMED(EINTR),
    NAMED(EIO),          NAMED(ENXIO),       NAMED(EBADF),         NAMED(ECHILD),
    NAMED(EAGAIN),       NAMED(ENOMEM),      NAMED(EACCES),        NAMED(EFAULT),
    NAMED(EBUSY),        NAMED(EEXIST),      NAMED(EXDEV),         NAMED(ENODEV),
    NAMED(ENOTDIR),      NAMED(EISDIR),      NAMED(EINVAL),        NAMED(ENFILE),
    NAMED(EMFILE),       NAMED(ENOTTY),      NAMED(EFBIG),         NAMED(ENOSPC),
    NAMED(ESPIPE),       NAMED(EROFS),       NAMED(EPIPE),         NAMED(ERANGE),
    NAMED(ENAMETOOLONG), NAMED(ENOSYS),      NAMED(ENOTEMPTY),     NAMED(ELOOP),
    NAMED(ENODATA),      NAMED(ENOTSOCK),    NAMED(EMSGSIZE),      NAMED(EOPNOTSUPP),
    NAMED(EAFNOSUPPORT), NAMED(EADDRINUSE),  NAMED(EADDRNOTAVAIL), NAMED(ENETUNREACH),
    NAMED(ECONNABORTED), NAMED(ECONNRESET),  NAMED(ENOBUFS),       NAMED(EISCONN),
    NAMED(ENOTCONN),     NAMED(ETIMEDOUT),   NAMED(ECONNREFUSED),  NAMED(EHOSTUNREACH),
    NAMED(EALREADY),     NAMED(EINPROGRESS), NAMED(EDQUOT),        NAMED(ECANCELED),
};

static void add_signed(struct line *line, long value)
{
    add_text(line, value < 0 ? "-" : "");
    add_number(line, value < 0 ? -(uint64_t)value : (uint64_t)value, 10);
}

/* Escapes control characters, so that a name cannot break the line. */
static void add_string(struct line *line, const unsigned char *text)
{
    size_t end = line->length + MAX_SHOWN;

    add_text(line, "\"");
    for (; *text && line->length < end; text++) {
        if (*text >= ' ' && *text != '"' && *text != '\\' && *text != '\177') {
            add_text(line, (char[]){(char)*text, 0});
        } else {
            add_text(line, *text < 16 ? "\\x0" : "\\x");
            add_number(line, *text, 16);
        }
    }
    add_text(line, *text ? "\"..." : "\"");
}

/* Only these results show that the kernel could read the call's first string. */
static bool string_was_read(long result)
{
    return result >= 0 || result == -ENOENT || result == -EACCES || result == -EEXIST ||
           result == -ENOTDIR || result == -EISDIR || result == -ELOOP || result == -ENOTEMPTY;
}

static void add_argument(struct line *line, char kind, uint64_t value, bool may_read)
{
    if (kind == 's' && value && may_read) {
        add_string(line, (const unsigned char *)value);
    } else if (kind == 'f' && (int)value == AT_FDCWD) {
        add_text(line, "AT_FDCWD");
    } else if (kind == 'f' || kind == 'd' || kind == 'l') {
        add_signed(line, kind == 'l' ? (long)value : (int)value);
    } else {
        add_text(line, !value ? "" : kind == 'o' ? "0" : "0x");
        add_number(line, kind == 'o' || kind == 'b' ? (uint32_t)value : value,
                   kind == 'o' ? 8 : 16);
    }
}

static void add_call(struct line *line, const struct flexsc__call *call, int taken, long result)
{
    bool may_read = string_was_read(result);
    const struct flexsc__signature *signature = flexsc__signature_of(call->nr);
    const char *kinds = signature ? signature->kinds : "xxxxxx";

    line->length = 0;
    add_text(line, "flexsc[");
    add_number(line, RAW(SYS_gettid), 10);
    add_text(line, "] ");
    add_text(line, signature ? signature->name : "syscall_");
    if (!signature)
        add_number(line, call->nr, 10);
    add_text(line, "(");
    for (int i = 0; i < FLEXSC_MAX_ARGS && kinds[i]; i++) {
        add_text(line, i ? ", " : "");
        if (i == taken)
            add_text(line, "<forwarded>");
        else
            add_argument(line, kinds[i], call->args[i], may_read);
        /* A call that failed may never have read its second string, so that pointer may be bad. */
        may_read &= kinds[i] != 's' || result >= 0;
    }
    add_text(line, ") = ");
}

static void add_result(struct line *line, long result)
{
    size_t error = -(size_t)result;

    if (error && error < sizeof(error_names) / sizeof(*error_names) && *error_names[error]) {
        add_text(line, "-");
        add_text(line, error_names[error]);
    } else {
        add_signed(line, result);
    }
}

/* The file is opened for each line, since the program may close any descriptor. */
static void write_line(struct line *line, const char *note)
{
    const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
    long fd = *flexsc__trace_path ? RAW(SYS_openat, AT_FDCWD, flexsc__trace_path, flags, 0666) : -1;

    if (note) {
        add_text(line, " (");
        add_text(line, note);
        add_text(line, ")");
    }
    add_text(line, "\n");
    RAW(SYS_write, fd < 0 ? STDERR_FILENO : fd, line->text, line->length);
    if (fd >= 0)
        RAW(SYS_close, fd);
}

void flexsc__trace_call(const struct flexsc__call *call, long result, const char *note)
{
    struct line line;

    add_call(&line, call, NONE_TAKEN, result);
    add_result(&line, result);
    write_line(&line, note);
}

void flexsc__trace_entry(const struct flexsc_entry *entry)
{
    bool done = entry->status == FLEXSC_STATUS_DONE;
    bool ran = done && !(entry->outcome & FLEXSC_OUTCOME_NOT_EXECUTED);
    struct flexsc__call call = {.nr = entry->nr};
    struct line line;

    for (int i = 0; i < FLEXSC_MAX_ARGS; i++)
        call.args[i] = entry->args[i];
    add_call(&line, &call, (entry->flags >> FLEXSC_ENTRY_TAKE_SHIFT) - 1,
             ran ? entry->result : -EFAULT);
    if (done)
        add_result(&line, entry->result);
    else
        add_text(&line, "?");
    write_line(&line, !done                                       ? "unfinished"
                      : entry->outcome & FLEXSC_OUTCOME_CANCELLED ? "cancelled"
                      : ran                                       ? NULL
                                                                  : "not executed");
}
