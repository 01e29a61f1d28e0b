// SPDX-License-Identifier: GPL-2.0
/*
 * Instrumentation for the FlexSC testbed.
 *
 * A thread that writes 1 to /proc/testbed/traps has its traps counted from
 * then on, and those of its future children. Reading the file gives one
 * "number count" line for each system call that was counted.
 */
#include <linux/kstrtox.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/syscalls.h>
#include <asm/msr.h>
#include <asm/testbed.h>

DEFINE_PER_CPU(unsigned long [NR_syscalls], testbed_traps);

SYSCALL_DEFINE0(gettsc)
{
	return rdtsc_ordered();
}

static int traps_show(struct seq_file *m, void *unused)
{
	for (int nr = 0; nr < NR_syscalls; nr++) {
		unsigned long sum = 0;
		int cpu;

		for_each_possible_cpu(cpu)
			sum += per_cpu(testbed_traps[nr], cpu);
		if (sum)
			seq_printf(m, "%d %lu\n", nr, sum);
	}
	return 0;
}

static int traps_open(struct inode *inode, struct file *file)
{
	return single_open(file, traps_show, NULL);
}

static ssize_t traps_write(struct file *file, const char __user *buf,
			   size_t count, loff_t *pos)
{
	return kstrtobool_from_user(buf, count, &current->count_traps) ?: count;
}

static const struct proc_ops traps_ops = {
	.proc_open	= traps_open,
	.proc_read	= seq_read,
	.proc_write	= traps_write,
	.proc_lseek	= seq_lseek,
	.proc_release	= single_release,
};

static int __init testbed_init(void)
{
	struct proc_dir_entry *dir = proc_mkdir("testbed", NULL);

	return dir && proc_create("traps", 0644, dir, &traps_ops) ? 0 : -ENOMEM;
}
late_initcall(testbed_init);
