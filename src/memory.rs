//! Advice to the kernel, the allocator and the processor on how memory will be used.
#![allow(unsafe_code)]

use std::io;

use memmap2::{MmapMut, MmapOptions};

/// Maps zeroed memory for a large table or buffer, and asks for huge pages. They spare most page
/// faults and TLB misses; a system without them is only slower.
pub fn table_memory(bytes: usize) -> io::Result<MmapMut> {
    let map = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
    _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}

/// Asks the processor to fetch `place` into its cache, without waiting for it.
#[inline]
pub fn prefetch<T>(place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing a program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(place).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = place;
}

/// Fixes the trim and mmap thresholds of glibc, so that freed memory goes back to the system. By
/// default glibc raises both to the largest block that was freed, and a daemon would keep the
/// buffers of a compile for good: 11 MB of 27 after a million entries.
pub fn keep_little_when_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer, and sets these two numbers under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}

/// Gives the allocator's free pages back to the system.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes no pointer and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
