// How many threads this process can keep busy.
#pragma once

// The cores in the affinity mask, or fewer where a container's CPU quota says so. At least 1.
int cores_available(void);

// The whole cores that the quotas allow, from the cgroup `group` (such as "/a/b") up to the root
// of the hierarchy mounted at `mount`. INT_MAX if there is no quota.
int cores_in_quota(const char *mount, const char *group);
