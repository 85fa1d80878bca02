// The kernel's share of a launch: Bulkhead's calls, with nothing to find out, check, record or relay.
// Usage: floor STEPS FILTER ROOT CGROUP...    floor.rs writes the first two.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/rtnetlink.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) must(call, #call)
static int must(long result, const char *call) {
    if (result < 0) perror(call), _exit(1);
    return result;
}

static int put(int folder, const char *name, const char *text) {
    int file = openat(folder, name, O_WRONLY);
    return file < 0 || write(file, text, strlen(text)) < 0 ? -1 : close(file);
}

static void ask(int link, int kind, const void *body, int size, int key, const void *value, int length) {
    struct { struct nlmsghdr head; char rest[64]; } message = {0};
    struct rtattr attribute = {RTA_LENGTH(length), key};
    mempcpy(mempcpy(mempcpy(message.rest, body, size), &attribute, sizeof attribute), value, length);
    message.head = (struct nlmsghdr){NLMSG_LENGTH(size + attribute.rta_len), kind, NLM_F_REQUEST | NLM_F_CREATE, 0, 0};
    MUST(send(link, &message, message.head.nlmsg_len, 0));
}

static cpu_set_t other_processors;

static void *make_network(void *namespace) {
    sched_setaffinity(0, sizeof other_processors, &other_processors);
    MUST(unshare(CLONE_NEWNET));
    int link = MUST(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)), loopback = 1;
    struct ifinfomsg up = {.ifi_index = loopback, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    ask(link, RTM_SETLINK, &up, sizeof up, IFLA_UNSPEC, "", 0);
    for (int v6 = 0; v6 < 2; v6++) {
        unsigned char family = v6 ? AF_INET6 : AF_INET, own[16] = {v6 ? 1 : 192, 0, 0, 8};
        struct ifaddrmsg address = {family, v6 ? 128 : 32, IFA_F_NODAD, 0, loopback};
        struct rtmsg route = {family, 0, 0, 0, RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL, 0};
        ask(link, RTM_NEWADDR, &address, sizeof address, IFA_LOCAL, own, v6 ? 16 : 4);
        ask(link, RTM_NEWROUTE, &route, sizeof route, RTA_OIF, &loopback, sizeof loopback);
    }
    for (int index = 0; index < 3; index++) {
        struct sockaddr_in place = {.sin_family = AF_INET, .sin_port = htons(index < 2 ? 53 : 443)};
        int gate = MUST(socket(AF_INET, index ? SOCK_STREAM : SOCK_DGRAM, 0));
        MUST(bind(gate, &place, sizeof place));
        if (index) MUST(listen(gate, 4096));
    }
    *(int *)namespace = MUST(open("/proc/thread-self/ns/net", O_RDONLY));
    return NULL;
}

static void bind_read_only(const char *source, const char *target) {
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    int tree = MUST(open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | AT_RECURSIVE));
    MUST(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &read_only, sizeof read_only));
    MUST(move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH));
    close(tree);
}

static int sandbox(FILE *steps, struct sock_fprog *filter, const char *root) {
    int network, status;
    pthread_t maker;
    MUST(put(AT_FDCWD, "/proc/self/setgroups", "deny"));
    MUST(put(AT_FDCWD, "/proc/self/gid_map", "0 0 1"));
    MUST(put(AT_FDCWD, "/proc/self/uid_map", "0 0 1"));
    MUST(unshare(CLONE_NEWCGROUP));
    MUST(sched_getaffinity(0, sizeof other_processors, &other_processors));
    CPU_CLR(sched_getcpu(), &other_processors);
    MUST(-pthread_create(&maker, NULL, make_network, &network));
    sched_yield();

    struct landlock_ruleset_attr handled = {(LANDLOCK_ACCESS_FS_REFER << 1) - 1};
    int rules = MUST(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0));
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    MUST(mount("tmpfs", root, "tmpfs", 0, NULL));
    MUST(chdir(root));
    for (char step[8], path[256], other[256]; fscanf(steps, "%7s %255s %255s", step, path, other) == 3;) {
        if (!strcmp(step, "folder")) mkdir(path, 0755);
        if (!strcmp(step, "file")) MUST(mknod(path, S_IFREG | 0644, 0));
        if (!strcmp(step, "link")) MUST(symlink(other, path));
        if (!strcmp(step, "bind")) bind_read_only(other, path);
        if (!strcmp(step, "mount")) MUST(mount(other, path, other, MS_NOSUID | MS_NOEXEC, NULL));
        if (!strcmp(step, "allow")) {
            struct landlock_path_beneath_attr rule = {handled.handled_access_fs, MUST(open(path, O_PATH))};
            MUST(syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0));
        }
    }
    MUST(-pthread_join(maker, NULL));
    MUST(setns(network, CLONE_NEWNET));
    MUST(syscall(SYS_pivot_root, ".", "."));
    MUST(umount2(".", MNT_DETACH));

    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++) {}
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    MUST(syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){0}));
    MUST(setsid());
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(syscall(SYS_landlock_restrict_self, rules, 0));
    MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter));
    MUST(-posix_spawn(NULL, "/usr/bin/true", NULL, NULL, (char *[]){"true", NULL}, (char *[]){NULL}));
    MUST(wait(&status));
    return status != 0;
}

int main(int count, char **args) {
    static struct sock_filter code[BPF_MAXINSNS];
    struct sock_fprog filter = {MUST(read(open(args[2], O_RDONLY), code, sizeof code)) / sizeof *code, code};
    struct clone_args how = {
        .flags = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS,
        .exit_signal = SIGCHLD,
    };
    int cgroups[count], status;
    for (int index = 4; index < count; index++) {
        MUST(mkdir(args[index], 0755));
        int cgroup = cgroups[index] = MUST(open(args[index], O_RDONLY));
        // Each hierarchy has only some of these, and only v2 the last.
        put(cgroup, "pids.max", "512");
        put(cgroup, "memory.limit_in_bytes", "1G");
        put(cgroup, "memory.memsw.limit_in_bytes", "1G");
        if (put(cgroup, "memory.max", "1G") == 0) how.flags |= CLONE_INTO_CGROUP, how.cgroup = cgroup;
    }
    if (MUST(syscall(SYS_clone3, &how, sizeof how)) == 0) {
        for (int index = 4; index < count && !how.cgroup; index++) MUST(put(cgroups[index], "tasks", "0"));
        _exit(sandbox(fopen(args[1], "r"), &filter, args[3]));
    }
    MUST(wait(&status));
    for (int index = 4; index < count; index++) MUST(rmdir(args[index]));
    return status != 0;
}
