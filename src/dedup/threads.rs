//! Threads that work side by side and take turns where order matters.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::parallel::on_threads;

/// A turn usually comes sooner than a sleeping thread can be woken.
const SPIN_TIME: Duration = Duration::from_micros(200);
const FAILURE_POLL: Duration = Duration::from_millis(20);

/// The threads of one step. When one fails, all stop, and its error is the result.
pub struct Crew {
    has_failed: AtomicBool,
}

impl Crew {
    pub fn run(threads: usize, work: impl Fn(&Self) -> io::Result<()> + Sync) -> io::Result<()> {
        let crew = Self { has_failed: AtomicBool::new(false) };
        let first_error = OnceLock::new();
        on_threads(threads, || {
            // Dropped by a panic as well, so that nobody waits for this thread's turn.
            let alarm = Alarm(&crew.has_failed);
            match work(&crew) {
                Ok(()) => std::mem::forget(alarm),
                Err(error) => drop(first_error.set(error)),
            }
        });
        first_error.into_inner().map_or(Ok(()), Err)
    }

    /// An error if another thread has failed.
    pub fn check(&self) -> io::Result<()> {
        if self.has_failed.load(Ordering::Acquire) {
            return Err(io::Error::other("another thread failed"));
        }
        Ok(())
    }
}

struct Alarm<'a>(&'a AtomicBool);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Release);
    }
}

/// A value that is used for number 0, then number 1, and so on.
pub struct Turns<T> {
    value: Mutex<T>,
    next: AtomicU64,
    advanced: Condvar,
}

impl<T> Turns<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), next: AtomicU64::new(0), advanced: Condvar::new() }
    }

    pub fn take<R>(
        &self,
        crew: &Crew,
        number: u64,
        work: impl FnOnce(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        let is_due = || self.next.load(Ordering::Acquire) == number;
        let start = Instant::now();
        while !is_due() && start.elapsed() < SPIN_TIME {
            std::thread::yield_now();
        }
        let mut value = lock(&self.value);
        while !is_due() {
            crew.check()?;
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

/// A panic reaches the caller through the thread's scope; it need not spread by poison.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
