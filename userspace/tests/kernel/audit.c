// SPDX-License-Identifier: MIT
/* Audit rules see posted calls. The test plays the part of auditd. */
#include <linux/audit.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "../support/posted.h"

struct message {
    struct nlmsghdr header;
    char data[8192];
};

static int audit;

static void tell_audit(unsigned short type, const void *data, size_t size)
{
    struct message message = {{NLMSG_LENGTH(size), type, NLM_F_REQUEST, 0, 0}, ""};

    memcpy(message.data, data, size);
    OK(send(audit, &message, message.header.nlmsg_len, 0));
}

static void set_status(unsigned enabled, unsigned pid)
{
    struct audit_status status = {
        .mask = AUDIT_STATUS_ENABLED | AUDIT_STATUS_PID, .enabled = enabled, .pid = pid};

    tell_audit(AUDIT_SET, &status, sizeof(status));
}

static void change_rule(unsigned short type)
{
    struct audit_rule_data rule = {.flags = AUDIT_FILTER_EXIT, .action = AUDIT_ALWAYS};

    rule.mask[AUDIT_WORD(SYS_rmdir)] |= AUDIT_BIT(SYS_rmdir);
    rule.mask[AUDIT_WORD(SYS_recvfrom)] |= AUDIT_BIT(SYS_recvfrom);
    rule.mask[AUDIT_WORD(SYS_shutdown)] |= AUDIT_BIT(SYS_shutdown);
    /* Not this process, which would then hear of its own listening. */
    rule.field_count = 1;
    rule.fields[0] = AUDIT_PID;
    rule.fieldflags[0] = AUDIT_NOT_EQUAL;
    rule.values[0] = getpid();
    tell_audit(type, &rule, sizeof(rule));
}

static void await_record(const char *text)
{
    struct message message;

    do {
        memset(&message, 0, sizeof(message));
        OK(recv(audit, &message, sizeof(message) - 1, 0));
    } while (!strstr(message.data, text));
}

static int to_child[2], to_parent[2];

static void make_audited_calls(void)
{
    char bytes[3];
    int fds[2];

    start();
    tcp_pair(fds);
    EQUAL(run(CALL(write, fds[1], "abc", 3)), 3);
    EQUAL(run(CALL(write, to_parent[1], "r", 1)), 1);
    EQUAL(read(to_child[0], bytes, 1), 1);

    EQUAL(run(CALL(rmdir, "/audited")), -ENOENT);
    EQUAL(run(CALL(recvfrom, fds[0], bytes, 3)), 3);

    /* This sendfile() takes its fast path even so, and must not make the next call there. */
    int file = (int)OK(open("/proc/self/exe", O_RDONLY));
    struct link links[] = {
        {.call = CALL(sendfile, fds[0], file, NULL, 3), .flags = FLEXSC_ENTRY_DONT_WAIT},
        {.call = CALL(shutdown, fds[0], SHUT_WR)},
    };
    long fused = counter("fused");

    run_chain(links, LENGTH(links));
    EQUAL(links[1].result, 0);
    EQUAL(counter("fused"), fused);
}

TEST(an_audit_rule_added_later_records_posted_calls)
{
    char byte;

    audit = (int)OK(socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT));
    set_status(1, getpid());
    OK(pipe(to_child));
    OK(pipe(to_parent));
    pid_t child = start_child(make_audited_calls);

    EQUAL(read(to_parent[0], &byte, 1), 1);
    change_rule(AUDIT_ADD_RULE);
    OK(write(to_child[1], "g", 1));
    EQUAL(reap_child(child), 0);
    change_rule(AUDIT_DEL_RULE);

    await_record("syscall=84 success=no exit=-2");
    await_record("syscall=45 success=yes exit=3");
    await_record("syscall=48 success=yes exit=0");
    set_status(0, 0);
}
