// SPDX-License-Identifier: MIT
/* example-uv: copies its input to its output by posted calls, in a loop that stays libuv's. */
#include <err.h>
#include <flexsc.h>
#include <unistd.h>
#include <uv.h>

static uv_poll_t watcher;
static uv_prepare_t before_sleep;
static uv_timer_t wake_up;

static void on_news(uv_poll_t *handle, int status, int events)
{
    (void)handle, (void)status, (void)events;
    flexsc_reap();
}

static void on_wake_up(uv_timer_t *handle)
{
    (void)handle;
    flexsc_reap();
}

/* One trap starts whatever this turn has posted. */
static void on_prepare(uv_prepare_t *handle)
{
    (void)handle;
    flexsc_submit();
    if (flexsc_timeout_ms() >= 0)
        uv_timer_start(&wake_up, on_wake_up, flexsc_timeout_ms(), 0);
}

static void embed(uv_loop_t *loop)
{
    if (flexsc_init() || flexsc_fd() < 0)
        err(1, "flexsc_init");
    uv_poll_init(loop, &watcher, flexsc_fd());
    uv_poll_start(&watcher, UV_READABLE, on_news);
    uv_prepare_init(loop, &before_sleep);
    uv_prepare_start(&before_sleep, on_prepare);
    uv_timer_init(loop, &wake_up);
}

static void on_transfer(struct flexsc_event *event)
{
    static char buffer[4096];
    static bool reading;

    reading = !reading;
    if (event->ret <= 0)
        uv_stop(uv_default_loop());
    else if (reading)
        flexsc_read(event, STDIN_FILENO, buffer, sizeof(buffer));
    else
        flexsc_write(event, STDOUT_FILENO, buffer, event->ret);
}

int main(void)
{
    struct flexsc_event transfer = {.handler = on_transfer, .ret = 1};

    embed(uv_default_loop());
    on_transfer(&transfer);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return transfer.ret < 0;
}
