// SPDX-License-Identifier: MIT
/*
 * Preloaded into a load generator, this pauses it at its first connect(): it prints "ready", and
 * waits for a byte on standard input. A simulator can checkpoint that state, and so pay for a slow
 * start only once.
 */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void hold(void)
{
    char byte;

    dprintf(STDERR_FILENO, "ready\n");
    if (read(STDIN_FILENO, &byte, 1) != 1)
        errx(1, "the gate was never opened");
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, hold);
    return (int)syscall(SYS_connect, fd, address, length);
}

/*
 * A cheap random(). memcaslap fills 10 MB from it at the start, which with libc's version takes 600
 * million instructions.
 */
long random(void)
{
    static unsigned long state;

    state = state * 6364136223846793005 + 1442695040888963407;
    return (long)(state >> 33);
}
