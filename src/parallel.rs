//! Running one job on several cores.

use std::sync::Mutex;
use std::thread;

/// Each thread holds buffers of its own, and beyond this many the disk sets the pace.
const MAX_THREADS: usize = 16;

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
    let waiting = || waiting.lock().expect("nothing panics under this lock");
    let results = on_threads(threads.min(count), || {
        let mut state = State::default();
        std::iter::from_fn(|| waiting().next())
            .try_for_each(|number| work(&mut state, number))
            .inspect_err(|_| *waiting() = 0..0)
    });
    results.into_iter().collect()
}
