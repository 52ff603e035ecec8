//! glibc would keep the buffers of a compile for the life of the daemon: 11 MB of 27 after a
//! million entries.
#![allow(unsafe_code)]

/// Left alone, glibc raises both thresholds to the largest block that it has seen freed.
pub(super) fn keep_little_when_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer, and sets these two numbers under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}

pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes no pointer and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
