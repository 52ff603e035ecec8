//! The threads that read sources. A read can hang for good, as on a dead network mount, and no
//! thread can be stopped from outside. So jobs run in small pools, and whoever waits for a thread
//! can tell that it has stalled.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::parallel::lock;

/// The name of these threads. A panic in one of them fails only its job.
pub const WORKER_THREAD: &str = "source";
/// How long a thread may sleep in one call to a file system.
pub const STALLED_AFTER: Duration = Duration::from_secs(5);
const THREADS_PER_POOL: usize = 8;
const SAMPLE_EVERY: Duration = Duration::from_millis(250);

/// A thread that others can check for a stall.
pub struct Worker {
    /// The thread's `schedstat` file, whose text changes whenever the thread has run.
    run_time: Option<File>,
    sample: Mutex<Sample>,
    /// Set while the thread runs or awaits a long job. Another thread may then take its place in
    /// the pool.
    has_left_pool: AtomicBool,
}

/// The last reading of a thread's `schedstat`, and how long that has stayed the same.
struct Sample {
    text: [u8; 64],
    at: Instant,
    asleep_for: Duration,
    /// `None` while the thread's work has a timeout of its own.
    stall_limit: Option<Duration>,
}

thread_local!(static CURRENT: Arc<Worker> = Arc::new(Worker {
    run_time: File::open("/proc/thread-self/schedstat").ok(),
    sample: Mutex::new(Sample::new(None)),
    has_left_pool: AtomicBool::new(false),
}));

impl Sample {
    fn new(stall_limit: Option<Duration>) -> Self {
        Self { text: [0; 64], at: Instant::now(), asleep_for: Duration::ZERO, stall_limit }
    }
}

impl Worker {
    pub fn current() -> Arc<Self> {
        CURRENT.with(Arc::clone)
    }

    /// From now on, the calling thread counts as stalled once it has not run for this long.
    pub fn set_stall_limit(stall_limit: Option<Duration>) {
        *lock(&Self::current().sample) = Sample::new(stall_limit);
    }

    /// Whether the thread has not run for its stall limit. Only time during which this is polled
    /// counts, so that suspending the machine stalls nothing.
    pub fn is_stalled(&self) -> bool {
        let mut sample = lock(&self.sample);
        let Some((stall_limit, file)) = sample.stall_limit.zip(self.run_time.as_ref()) else {
            return false;
        };
        let (passed, mut text) = (sample.at.elapsed(), [0; 64]);
        if passed >= SAMPLE_EVERY && file.read_at(&mut text, 0).is_ok() {
            sample.asleep_for = match text == sample.text {
                true => sample.asleep_for + passed.min(4 * SAMPLE_EVERY),
                false => Duration::ZERO,
            };
            (sample.text, sample.at) = (text, Instant::now());
        }
        sample.asleep_for >= stall_limit
    }
}

/// A lock whose waiters give up once its holder has stalled.
#[derive(Default)]
pub struct StallAwareLock {
    holder: Mutex<Option<Arc<Worker>>>,
    released: Condvar,
}

pub struct LockGuard<'a>(&'a StallAwareLock);

/// While this exists, the thread does not count towards its pool's limit. The guard also holds the
/// lock, unless the lock's holder had stalled.
pub struct LongJobGuard<'a> {
    _guard: Option<LockGuard<'a>>,
}

impl StallAwareLock {
    /// Waits for the lock. `None` if its holder has stalled.
    pub fn take(&self) -> Option<LockGuard<'_>> {
        let mut holder = lock(&self.holder);
        while let Some(worker) = &*holder {
            if worker.is_stalled() {
                return None;
            }
            let woken = self.released.wait_timeout(holder, SAMPLE_EVERY);
            holder = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        *holder = Some(Worker::current());
        Some(LockGuard(self))
    }

    /// Waits for the lock, and meanwhile lets another thread take this one's place in its pool.
    pub fn take_for_long_job(&self) -> LongJobGuard<'_> {
        Worker::current().has_left_pool.store(true, Relaxed);
        LongJobGuard { _guard: self.take() }
    }

    pub fn is_stalled(&self) -> bool {
        lock(&self.holder).as_ref().is_some_and(|worker| worker.is_stalled())
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        *lock(&self.0.holder) = None;
        self.0.released.notify_one();
    }
}

impl Drop for LongJobGuard<'_> {
    fn drop(&mut self) {
        Worker::current().has_left_pool.store(false, Relaxed);
    }
}

type Work = Box<dyn FnOnce() + Send>;

/// Runs the jobs of one mount, server or program, which would all hang together.
#[derive(Default)]
pub struct Pool(Mutex<PoolState>);

#[derive(Default)]
struct PoolState {
    waiting: VecDeque<Work>,
    workers: Vec<Arc<Worker>>,
    /// Threads that were spawned, but have not joined `workers` yet.
    starting: usize,
}

impl PoolState {
    fn in_pool(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.workers.iter().filter(|worker| !worker.has_left_pool.load(Relaxed))
    }
}

impl Pool {
    /// Queues `work`, which must not panic.
    pub fn run(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) {
        lock(&self.0).waiting.push_back(Box::new(work));
        // If no thread starts, the job stays queued and `Pools::add_threads` tries again.
        _ = self.add_thread();
    }

    /// Whether all its threads have stalled, so that no queued job can begin.
    pub fn is_stalled(&self) -> bool {
        lock(&self.0).in_pool().filter(|worker| worker.is_stalled()).count() >= THREADS_PER_POOL
    }

    /// Starts a thread if a job waits and the pool has room.
    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let mut state = lock(&self.0);
        if state.waiting.len() > state.starting
            && state.in_pool().count() + state.starting < THREADS_PER_POOL
        {
            let pool = self.clone();
            thread::Builder::new().name(WORKER_THREAD.into()).spawn(move || pool.work())?;
            state.starting += 1;
        }
        Ok(())
    }

    fn work(&self) {
        let me = Worker::current();
        let mut state = lock(&self.0);
        state.starting -= 1;
        state.workers.push(me.clone());
        while let Some(work) = state.waiting.pop_front() {
            drop(state);
            work();
            state = lock(&self.0);
        }
        state.workers.retain(|worker| !Arc::ptr_eq(worker, &me));
    }
}

/// All pools, by name. Each is made when it is first used.
#[derive(Default)]
pub struct Pools(Mutex<HashMap<String, Arc<Pool>>>);

impl Pools {
    pub fn named(&self, name: String) -> Arc<Pool> {
        lock(&self.0).entry(name).or_default().clone()
    }

    /// Starts threads for queued jobs, in the places that long jobs have left.
    pub fn add_threads(&self) -> io::Result<()> {
        lock(&self.0).values().try_for_each(Pool::add_thread)
    }
}
