//! Which files some program has written to and not yet closed.

use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// Without inotify, as on a network file system, it knows of none.
pub struct Writers {
    inotify: Option<OwnedFd>,
    /// By the watch on a folder and a name in it.
    open: HashSet<(i32, Vec<u8>)>,
}

impl Writers {
    pub fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok(),
            open: HashSet::new(),
        }
    }

    pub fn catch_up(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let file =
                (event.wd(), event.file_name().map_or(Vec::new(), |name| name.to_bytes().into()));
            if event.events().contains(ReadFlags::MODIFY) {
                self.open.insert(file);
            } else if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.open.clear();
            } else {
                self.open.remove(&file);
            }
        }
    }

    /// Also starts to watch the source, if it is new.
    pub fn has_open(&self, source: &Path) -> bool {
        let Some((inotify, source)) = self.inotify.as_ref().zip(source.canonicalize().ok()) else {
            return false;
        };
        let (folder, name) = match source.parent() {
            Some(folder) if !source.is_dir() => (folder, source.file_name()),
            _ => (&*source, None),
        };
        let events =
            WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::DELETE;
        let Ok(watch) = inotify::add_watch(inotify, folder, events) else { return false };
        // In a directory of lists, an editor's hidden swap file is open all the time.
        let is_it = |open: &[u8]| {
            name.map_or(!open.starts_with(b"."), |name| name.as_encoded_bytes() == open)
        };
        self.open.iter().any(|(folder, open)| *folder == watch && is_it(open))
    }
}
