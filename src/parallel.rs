//! Running one job on several cores, taking turns where order matters.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

/// The most threads for one job. Each holds buffers of its own, and beyond this many the disk sets
/// the pace.
const MAX_THREADS: usize = 16;
/// How long a thread spins for its turn before it sleeps. A turn usually comes sooner than a
/// sleeping thread can be woken.
const SPIN_TIME: Duration = Duration::from_micros(200);
/// How often a sleeping thread checks whether its group has failed.
const FAILURE_POLL: Duration = Duration::from_millis(20);

/// The number of threads that one job should use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}

/// Runs `work` once on each of `threads` threads, the calling one included.
pub fn on_threads<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(&work)).collect();
        let mut results = vec![work()];
        for other in others {
            results.push(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    })
}

/// Calls `work` for each number below `count`, until one call fails. Each thread has a `State`
/// of its own, in which it can keep buffers from call to call.
pub fn for_each<State: Default, E: Send>(
    threads: usize,
    count: usize,
    work: impl Fn(&mut State, usize) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let waiting = Mutex::new(0..count);
    let results = on_threads(threads.min(count), || {
        let mut state = State::default();
        std::iter::from_fn(|| lock(&waiting).next())
            .try_for_each(|number| work(&mut state, number))
            .inspect_err(|_| *lock(&waiting) = 0..0)
    });
    results.into_iter().collect()
}

/// Threads that work on one job. When one fails, all stop, and its error is the result.
pub struct ThreadGroup {
    has_failed: AtomicBool,
}

impl ThreadGroup {
    /// Runs `work` on each of `threads` threads, and returns the first error.
    pub fn run(threads: usize, work: impl Fn(&Self) -> io::Result<()> + Sync) -> io::Result<()> {
        let group = Self { has_failed: AtomicBool::new(false) };
        let first_error = OnceLock::new();
        on_threads(threads, || {
            // The guard marks the group as failed on a panic too, so that no other thread waits for
            // this one's turn.
            let guard = FailureGuard(&group.has_failed);
            match work(&group) {
                Ok(()) => std::mem::forget(guard),
                Err(error) => drop(first_error.set(error)),
            }
        });
        first_error.into_inner().map_or(Ok(()), Err)
    }

    /// Returns an error if another thread of the group has failed.
    pub fn check(&self) -> io::Result<()> {
        if self.has_failed.load(Ordering::Acquire) {
            return Err(io::Error::other("another thread failed"));
        }
        Ok(())
    }
}

/// Marks its group as failed when it is dropped.
struct FailureGuard<'a>(&'a AtomicBool);

impl Drop for FailureGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Release);
    }
}

/// A value that threads use in a fixed order: for number 0, then number 1, and so on.
pub struct Turns<T> {
    value: Mutex<T>,
    next: AtomicU64,
    advanced: Condvar,
}

impl<T> Turns<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), next: AtomicU64::new(0), advanced: Condvar::new() }
    }

    /// Waits until it is this number's turn, and runs `work` on the value.
    pub fn take<R>(
        &self,
        group: &ThreadGroup,
        number: u64,
        work: impl FnOnce(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        let is_due = || self.next.load(Ordering::Acquire) == number;
        let start = Instant::now();
        while !is_due() && start.elapsed() < SPIN_TIME {
            thread::yield_now();
        }
        let mut value = lock(&self.value);
        while !is_due() {
            group.check()?;
            let woken = self.advanced.wait_timeout(value, FAILURE_POLL);
            value = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        let result = work(&mut value)?;
        self.next.store(number + 1, Ordering::Release);
        drop(value);
        self.advanced.notify_all();
        Ok(result)
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value for each thread, so that counting does not pass one cache line from core to core. Past
/// 32 threads, some share a value.
#[derive(Default)]
pub struct PerThread<T>([CachePadded<T>; 32]);

#[derive(Default)]
#[repr(align(128))]
struct CachePadded<T>(T);

impl<T> PerThread<T> {
    /// The value of the calling thread.
    #[inline]
    pub fn own(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        &self.0[NUMBER.with(|number| *number) % self.0.len()].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|one| &one.0)
    }

    /// Adds up one counter over all threads.
    pub fn sum(&self, counter: impl Fn(&T) -> &AtomicU64) -> u64 {
        self.iter().map(|one| counter(one).load(Ordering::Relaxed)).sum()
    }
}

/// Locks a mutex and ignores poisoning: a panic reaches the caller through the thread's scope
/// anyway.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
