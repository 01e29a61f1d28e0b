/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM flexsc

#if !defined(_TRACE_FLEXSC_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_FLEXSC_H

#include <linux/tracepoint.h>

DECLARE_EVENT_CLASS(flexsc_call,

	TP_PROTO(const struct flexsc_call *call),

	TP_ARGS(call),

	TP_STRUCT__entry(
		__field(pid_t, owner)
		__field(u32, index)
		__field(u32, nr)
		__array(u64, args, FLEXSC_MAX_ARGS)
	),

	TP_fast_assign(
		__entry->owner = call->ctx->owner->pid;
		__entry->index = call->index;
		__entry->nr = call->nr;
		memcpy(__entry->args, call->args, sizeof(call->args));
	),

	TP_printk("owner=%d entry=%u nr=%u (%llx, %llx, %llx, %llx, %llx, %llx)",
		  __entry->owner, __entry->index, __entry->nr,
		  __entry->args[0], __entry->args[1], __entry->args[2],
		  __entry->args[3], __entry->args[4], __entry->args[5])
);

/* The kernel has copied the entry. */
DEFINE_EVENT(flexsc_call, flexsc_submit,
	TP_PROTO(const struct flexsc_call *call),
	TP_ARGS(call)
);

/* The call begins to run, or a parked call is tried again. */
DEFINE_EVENT(flexsc_call, flexsc_start,
	TP_PROTO(const struct flexsc_call *call),
	TP_ARGS(call)
);

/* The call puts its syscall thread to sleep. */
DEFINE_EVENT(flexsc_call, flexsc_block,
	TP_PROTO(const struct flexsc_call *call),
	TP_ARGS(call)
);

/* The call waits for its socket without a thread. */
DEFINE_EVENT(flexsc_call, flexsc_park,
	TP_PROTO(const struct flexsc_call *call),
	TP_ARGS(call)
);

TRACE_EVENT(flexsc_complete,

	TP_PROTO(const struct flexsc_call *call),

	TP_ARGS(call),

	TP_STRUCT__entry(
		__field(pid_t, owner)
		__field(u32, index)
		__field(u32, nr)
		__field(u8, outcome)
		__field(s64, result)
	),

	TP_fast_assign(
		__entry->owner = call->ctx->owner->pid;
		__entry->index = call->index;
		__entry->nr = call->nr;
		__entry->outcome = call->outcome;
		__entry->result = call->result;
	),

	TP_printk("owner=%d entry=%u nr=%u result=%lld outcome=%#x",
		  __entry->owner, __entry->index, __entry->nr,
		  __entry->result, __entry->outcome)
);

#endif /* _TRACE_FLEXSC_H */

#include <trace/define_trace.h>
