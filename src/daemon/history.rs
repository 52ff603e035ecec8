//! Keeping the history up beside the lists, and asking it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Shared;
use crate::catalog::Catalog;
use crate::history::{self, History, HitsPage, ListTable, Search, UnusedPage, UnusedQuery};
use crate::parallel::lock;

/// A kill loses the hits of no more than this.
const WRITE_PERIOD: Duration = Duration::from_millis(500);
/// A list that changes all the time is looked through for new entries no more often.
const NOTE_PERIOD: Duration = Duration::from_secs(30);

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
    // Weak, so that a replaced list is freed.
    let (mut noted, mut next_note) = (Vec::new(), Instant::now());
    loop {
        history.set_limits(catalog.settings().history);
        history.maintain();
        if !history.is_on() {
            (noted, next_note) = (Vec::new(), Instant::now());
        } else if Instant::now() >= next_note {
            let lists = catalog.tables();
            let version = |list: &ListTable| Arc::downgrade(&list.table);
            let is_noted = |(list, noted)| version(list).ptr_eq(noted);
            if lists.len() != noted.len() || !lists.iter().zip(&noted).all(is_noted) {
                next_note = Instant::now() + NOTE_PERIOD;
                // Until it works, the entries count as new.
                if history::record_first_seen(history, &lists).is_ok() {
                    noted = lists.iter().map(version).collect();
                }
            }
        }
        thread::sleep(WRITE_PERIOD);
    }
}

/// These wait for the disk.
impl Shared {
    pub fn hits(&self, search: &Search) -> io::Result<HitsPage> {
        self.history.archive()?.hits(search, &self.list_names())
    }

    pub fn list_names(&self) -> Vec<Arc<str>> {
        self.catalog.peek().lists.lists().iter().map(|list| list.rules().name.clone()).collect()
    }

    pub fn unused(&self, query: &UnusedQuery) -> io::Result<UnusedPage> {
        /// Each holds all counts in memory, and keeps every core busy.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = lock(&ONE_AT_A_TIME);
        let (unused, live) = (self.history.archive()?.unused(query.period)?, self.live.view().ok());
        unused.page(query, |sink| {
            self.catalog.find_unused(&unused, &query.lists, live.as_ref(), sink)
        })
    }
}
