//! The thread that writes the history, and the daemon's queries to it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Shared;
use crate::catalog::Catalog;
use crate::history::{self, FirstSeenRecorder, History, HitsPage, Search, UnusedPage, UnusedQuery};
use crate::parallel::lock;

/// How often hits are written. A kill loses no more than those of one period.
const WRITE_PERIOD: Duration = Duration::from_millis(500);
/// The shortest time between two searches for new entries, since a list may change all the time.
const FIRST_SEEN_PERIOD: Duration = Duration::from_secs(30);

pub fn start(catalog: &Arc<Catalog>) -> io::Result<Arc<History>> {
    let settings = catalog.settings();
    let fleet = settings.live_options().fleet;
    let history = Arc::new(History::new(&settings.state_dir, settings.history, fleet));
    history::share(history.clone())?;
    let (own, catalog) = (history.clone(), catalog.clone());
    thread::Builder::new().name("history".into()).spawn(move || maintain(&own, &catalog))?;
    Ok(history)
}

fn maintain(history: &History, catalog: &Catalog) -> ! {
    let (mut first_seen, mut next_search) = (FirstSeenRecorder::default(), Instant::now());
    loop {
        history.set_limits(catalog.settings().history);
        history.maintain();
        if !history.is_on() {
            (first_seen, next_search) = (FirstSeenRecorder::default(), Instant::now());
        } else if Instant::now() >= next_search {
            let lists = catalog.tables();
            if !first_seen.is_current(&lists) {
                next_search = Instant::now() + FIRST_SEEN_PERIOD;
                // After a failure it is tried again. Until then the entries count as new.
                _ = history.record_first_seen(&mut first_seen, &lists);
            }
        }
        thread::sleep(WRITE_PERIOD);
    }
}

/// Queries to the history. They wait for the disk.
impl Shared {
    pub fn hits(&self, search: &Search) -> io::Result<HitsPage> {
        self.history.archive()?.hits(search, &self.list_names())
    }

    pub fn list_names(&self) -> Vec<Arc<str>> {
        self.catalog.peek().lists.lists().iter().map(|list| list.rules().name.clone()).collect()
    }

    pub fn unused(&self, query: &UnusedQuery) -> io::Result<UnusedPage> {
        /// Each query holds all counts in memory, and keeps every core busy.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = lock(&ONE_AT_A_TIME);
        let (unused, live) = (self.history.archive()?.unused(query.since)?, self.live.view().ok());
        unused.page(query, |sink| {
            self.catalog.find_unused(&unused, &query.lists, live.as_ref(), sink)
        })
    }
}
