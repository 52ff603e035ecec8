//! A folder that `bloomgate publish` writes, behind the https server.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use bloomgate::catalog::publish::Manifest;
use minisign::{KeyAlgorithm, KeyPair};

use super::server::{Server, name_in, ok};
use super::{feed_section, serve, site_with};
use crate::support::{BLOOMGATE, Daemon, Ran, Site, run};

/// Publishes `list.txt` into `www`.
pub struct Publisher {
    pub site: Site,
    pub server: Server,
}

impl Publisher {
    pub fn new() -> Self {
        let publisher = Self { site: Site::new("", &[]), server: Server::new(ok("")) };
        publisher.serve("www");
        publisher
    }

    pub fn of(list: &str) -> Self {
        let publisher = Self::new();
        publisher.publish(list);
        publisher
    }

    pub fn serve(&self, folder: &str) {
        self.server.serve_folder(&self.site.path(folder));
    }

    /// `bloomgate publish` with these words.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(BLOOMGATE);
        command.arg("publish").args(words.split_whitespace()).current_dir(self.site.path(""));
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        run(&mut self.command(words), "")
    }

    pub fn publish(&self, list: &str) -> Manifest {
        self.publish_with(list, "")
    }

    pub fn publish_with(&self, list: &str, flags: &str) -> Manifest {
        self.site.write("list.txt", list);
        self.run(&format!("list.txt -o www {flags}")).ok();
        self.manifest()
    }

    pub fn manifest(&self) -> Manifest {
        Manifest::parse(&fs::read(self.file("feed.json")).unwrap()).unwrap()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.site.path("www").join(name)
    }

    pub fn files(&self) -> BTreeSet<String> {
        let all = fs::read_dir(self.file("")).unwrap();
        all.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn copy_to(&self, folder: &str) {
        for name in self.files() {
            self.site.write(&format!("{folder}/{name}"), fs::read(self.file(&name)).unwrap());
        }
    }

    /// Writes `NAME.key`.
    pub fn make_key(&self, name: &str) -> KeyPair {
        let pair = KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519).unwrap();
        self.site.write(&format!("{name}.key"), pair.sk.to_box(None).unwrap().to_bytes());
        pair
    }

    pub fn section(&self, keys: &str) -> String {
        feed_section(&self.server.url("/senders/feed.json"), keys)
    }

    /// A daemon that has loaded the feed.
    pub fn node(&self, keys: &str) -> Daemon {
        let daemon = serve(&site_with(&self.section(keys)));
        daemon.log_line("list feed: fetched");
        daemon
    }

    /// How often a file with this ending has been asked for.
    pub fn fetches(&self, ending: &str) -> usize {
        self.server.requests().iter().filter(|head| name_in(head).ends_with(ending)).count()
    }
}
