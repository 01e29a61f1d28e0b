// SPDX-License-Identifier: MIT
/*
 * Refuses a configuration that the port cannot serve. `use flexsc;` may come after the directive,
 * so it is noted while parsing and judged at the end.
 */
#include "ngx_flexsc_internal.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

typedef struct {
    const char *directive;
    const char *argument; /* or NULL, for any but "off" */
    const char *reason;
} refusal_t;

typedef struct {
    const refusal_t *refusal;
    u_char *file;
    ngx_uint_t line;
} conf_t;

static const char outgoing[] = "outgoing connections are not ported";
static const char tls[] = "OpenSSL makes its own calls on the socket";
static const char background[] = "asynchronous file I/O is not ported";

static const refusal_t refusals[] = {
    {"proxy_pass", NULL, outgoing},
    {"fastcgi_pass", NULL, outgoing},
    {"grpc_pass", NULL, outgoing},
    {"memcached_pass", NULL, outgoing},
    {"scgi_pass", NULL, outgoing},
    {"uwsgi_pass", NULL, outgoing},
    {"resolver", NULL, outgoing},
    {"listen", "ssl", tls},
    {"ssl", NULL, tls},
    {"listen", "http2", "HTTP/2 is not ported"},
    {"aio", NULL, background},
    {"thread_pool", NULL, background},
    {"mail", NULL, "only HTTP is ported"},
    {"stream", NULL, "only HTTP is ported"},
    {"load_module", NULL, "a module may make its own calls on the socket"},
};

extern ngx_module_t ngx_flexsc_refusals_module;

static bool applies(const refusal_t *refusal, const ngx_array_t *args)
{
    const ngx_str_t *words = args->elts;

    if (ngx_strcmp(words[0].data, refusal->directive) != 0)
        return false;
    if (!refusal->argument)
        return args->nelts < 2 || ngx_strcasecmp(words[1].data, (u_char *)"off") != 0;
    for (ngx_uint_t i = 2; i < args->nelts; i++)
        if (ngx_strcmp(words[i].data, refusal->argument) == 0)
            return true;
    return false;
}

void ngx_flexsc_note_directive(ngx_conf_t *cf)
{
    conf_t *conf = (conf_t *)ngx_get_conf(cf->cycle->conf_ctx, ngx_flexsc_refusals_module);

    for (size_t i = 0; i < COUNT(refusals) && !conf->refusal; i++)
        if (applies(&refusals[i], cf->args))
            *conf = (conf_t){&refusals[i], cf->conf_file->file.name.data, cf->conf_file->line};
}

static void *create_conf(ngx_cycle_t *cycle)
{
    return ngx_pcalloc(cycle->pool, sizeof(conf_t));
}

static char *init_conf(ngx_cycle_t *cycle, void *data)
{
    const ngx_event_conf_t *events = ngx_event_get_conf(cycle->conf_ctx, ngx_event_core_module);
    const conf_t *conf = data;
    const refusal_t *refusal = conf->refusal;

    if (events->use != ngx_flexsc_module.ctx_index)
        return NGX_CONF_OK;
    if (!refusal)
        return ngx_flexsc_try(cycle);

    ngx_log_error(
        NGX_LOG_EMERG, cycle->log, 0,
        "\"%s%s%s\" in %s:%ui cannot be served with \"use flexsc\": %s", refusal->directive,
        refusal->argument ? " ... " : "", refusal->argument ? refusal->argument : "",
        conf->file ? conf->file : (u_char *)"the command line", conf->line, refusal->reason);
    return NGX_CONF_ERROR;
}

static ngx_core_module_t context = {ngx_string("flexsc_refusals"), create_conf, init_conf};

ngx_module_t ngx_flexsc_refusals_module = {NGX_MODULE_V1, .ctx = &context, .type = NGX_CORE_MODULE};
