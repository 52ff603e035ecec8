//! Lists that are fetched over https. `docs/feeds.md` describes them.
//!
//! `Refresh` decides whether an answer may serve, `delta` follows a feed that `publish` has
//! written, `download` speaks HTTP, and `store` keeps the last good copy.
//!
#![doc = include_str!("format.md")]

mod delta;
mod download;
mod manifest;
pub mod publish;
mod signature;
mod store;

use std::fs::File;
use std::io::Read;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tempfile::NamedTempFile;
use url::Url;

use super::cache::{Cache, Purpose, Verification};
use super::hold::SizeChange;
use super::origin::Serial;
use super::secrets::Secrets;
use super::source::{Freshness, ReadOutcome, Source, SourceJob, Version};
use crate::config::{FeedSettings, Settings};
use crate::index::{Layered, Summary};
use delta::{CurrentCopy, DeltaFiles, Fetched};
use download::{Download, FeedClient, unpack_list};
use manifest::{MANIFEST, Manifest};
use signature::{NoSignature, Signature, Signed};
use store::{FeedRecord, FeedStore, Position};

/// For this many `refresh` periods after the last good fetch, an older `feed.json` is blamed on a
/// stale cache or a lagging mirror, and refused.
const STALE_REFRESHES: u32 = 10;
/// The longest time for which an older `feed.json` is refused.
const LONGEST_STALE: Duration = Duration::from_secs(600);

pub struct FeedSource {
    settings: FeedSettings,
    /// Whether the changes of a delta feed have piled up.
    wants_fold: AtomicBool,
}

impl FeedSource {
    pub fn new(settings: &FeedSettings) -> Self {
        Self { settings: settings.clone(), wants_fold: false.into() }
    }

    fn store<'a>(&'a self, job: &SourceJob<'a>) -> FeedStore<'a> {
        FeedStore::new(job.list, &self.settings, job.cache)
    }
}

impl Source for FeedSource {
    /// A copy that is beyond repair counts as none.
    fn stored(&self, job: &SourceJob) -> Result<Option<Version>> {
        let store = self.store(job);
        let open = |record| store.open(&record, job.cache.usual_verification());
        match store.record().and_then(|record| record.map(open).transpose()) {
            Ok(version) => Ok(version),
            Err(error) if job.cache.purpose == Purpose::Cli && store.is_forbidden() => {
                Err(error.context("run this as the daemon's user or as root"))
            }
            Err(error) => {
                let (name, cause) =
                    (&job.list.rules.name, self.hide_secrets(&format!("{error:#}")));
                tracing::error!("list {name}: its last good copy is unusable: {cause}");
                Ok(None)
            }
        }
    }

    fn read(&self, job: &SourceJob) -> Result<ReadOutcome> {
        let wants_fold = Refresh { job, feed: &self.settings, store: self.store(job) }.run()?;
        self.wants_fold.fetch_or(wants_fold, Relaxed);
        Ok(ReadOutcome::Done)
    }

    fn freshness(&self, job: &SourceJob) -> Option<Freshness> {
        let (record, index) = (self.store(job).record().ok()??, job.last()?);
        let may_wait = !store::is_salvaged(&index)
            && record.is_from(&self.settings)
            && record.satisfies(&self.settings);
        Some(Freshness { at: record.fresh_at, may_wait })
    }

    fn maintenance_due(&self, _is_watched: bool) -> Option<Instant> {
        self.wants_fold.load(Relaxed).then(Instant::now)
    }

    /// Folds the stored tables. A fold that fails is tried again after the next change.
    fn maintain(&self, job: &SourceJob) -> Result<()> {
        self.wants_fold.store(false, Relaxed);
        delta::fold(job, &self.store(job))
    }

    /// Hides the URL's secrets and the token, since a server may repeat the request in its answer.
    fn hide_secrets(&self, text: &str) -> String {
        Secrets::of_feed(&self.settings).hide(text)
    }
}

/// Removes the copies of feeds that left the settings long ago.
pub fn remove_abandoned(settings: &Settings, cache: &Cache) {
    let feeds = settings.lists.iter().filter_map(|list| Some((list, list.source.feed()?)));
    store::remove_abandoned(cache, feeds.map(|(list, feed)| FeedStore::new(list, feed, cache)));
}

/// One request to a feed, and the checks before its answer replaces the last good copy.
struct Refresh<'a> {
    job: &'a SourceJob<'a>,
    feed: &'a FeedSettings,
    store: FeedStore<'a>,
}

/// The answer to a request for the source's URL.
struct Received {
    /// The answer, decompressed.
    file: NamedTempFile,
    manifest: Option<Manifest>,
    /// The URL beside which the files of a delta feed lie.
    url: Url,
    record: FeedRecord,
}

impl Refresh<'_> {
    /// Updates the copy, and returns whether it may need a fold.
    fn run(&self) -> Result<bool> {
        let last = self.store.record().unwrap_or_default();
        // Without a sound copy the request is unconditional, and the whole list replaces what is
        // stored.
        let sound = last.as_ref().filter(|last| self.serve_stored(last).unwrap_or(false));
        let sound = sound.filter(|sound| sound.satisfies(self.feed));
        let known = sound.filter(|sound| sound.is_from(self.feed));

        self.store.clear_incoming()?;
        let client = FeedClient::new(self.feed)?;
        let answer = client.get_if_changed(&self.feed.url, known.map(|it| &it.validators))?;
        let Some(answer) = answer else {
            let confirm = |old: &FeedRecord| {
                let record = FeedRecord::new(self.feed, old.validators.clone(), old.signed.clone());
                self.store.write_record(&record.confirming(old))
            };
            return known.map_or(Ok(()), confirm).map(|()| false);
        };
        let Received { file, manifest, url, mut record } =
            self.receive(&client, answer, last.as_ref())?;
        let Some(manifest) = manifest else {
            record.content = store::hash_of(file.path())?;
            match sound.filter(|old| old.content == record.content) {
                Some(old) => self.store.write_record(&record.confirming(old))?,
                None => self.replace(file, record, last.as_ref())?,
            }
            return Ok(false);
        };
        drop(file);

        last.iter().try_for_each(|last| self.check_follows(&manifest, last))?;
        let serial = self.job.last().and_then(|version| Serial::of(&version));
        if let Some(old) = sound.filter(|old| [old.serial(), serial] == [Some(manifest.serial); 2])
        {
            return self.store.write_record(&record.confirming(old)).map(|()| false);
        }
        record =
            record.with_position(Position { name: manifest.name.clone(), serial: manifest.serial });
        let files = DeltaFiles { client: &client, feed: self.feed, manifest: &manifest, url: &url };
        self.catch_up(&files, record, sound, last.as_ref())
    }

    /// Makes the stored copy the one that serves, which heals a damaged index without the
    /// network. Returns whether that copy is whole.
    fn serve_stored(&self, record: &FeedRecord) -> Result<bool> {
        let serving = self.job.last();
        let is_damaged = serving.as_ref().is_some_and(|version| version.has_failed());
        // Opening a delta feed's copy would read all its changes.
        let serial = serving.as_deref().and_then(Serial::of);
        if !is_damaged && serial.is_some() && serial == record.serial() {
            return Ok(self.store.has_list(record));
        }
        let version = self.store.open(
            record,
            if is_damaged { Verification::Everything } else { Verification::Header },
        )?;
        let is_whole = self.store.has_list(record) && !store::is_salvaged(&version);
        if is_damaged || serving.is_none_or(|serving| !serving.is_same(&version)) {
            self.job.serve(version, "loaded again from its last good copy".to_owned())?;
        }
        Ok(is_whole)
    }

    /// Reads the answer, and checks its signature if the list has a key.
    fn receive(
        &self,
        client: &FeedClient,
        answer: Download,
        last: Option<&FeedRecord>,
    ) -> Result<Received> {
        let (validators, end) = (answer.validators.clone(), answer.url.clone());
        let file = self.store.incoming()?;
        let sent = match self.feed.public_keys.is_empty() {
            true => answer.save_list(file.as_file()).map(|()| None)?,
            false => {
                let sent = self.store.incoming()?;
                answer.save_as_sent(sent.as_file())?;
                unpack_list(self.feed, Box::new(sent.reopen()?), file.as_file())?;
                Some(sent)
            }
        };
        let manifest = self.manifest_in(file.reopen()?, last)?;
        // A redirect with a query leads to one object of a store, beside which no other files lie.
        let has_moved = end.query().is_none() && end.path().ends_with(&format!("/{MANIFEST}"));
        let url = if manifest.is_some() && has_moved { end } else { self.feed.url.clone() };

        let verify = |sent: NamedTempFile| -> Result<Signed> {
            let name = manifest.as_ref().and_then(|manifest| manifest.signature.as_deref());
            let place = name.map_or_else(|| signature::url_for(&url), |it| delta::beside(&url, it));
            let if_missing =
                if name.is_some() { NoSignature::NotCopied } else { NoSignature::Unsigned };
            let signature = Signature::fetch(client, &place, if_missing)?;
            let keys = &self.feed.public_keys;
            // Some stores compress a file after it was signed.
            let signed = signature.verify(keys, sent.reopen()?);
            let signed = signed.or_else(|_| signature.verify(keys, file.reopen()?))?;
            // A delta feed is protected against replays by its serial and name instead.
            let last = last.filter(|last| last.delta.is_none());
            let last = last.and_then(|last| last.signed_for(self.feed));
            last.map_or(Ok(()), |last| signed.check_follows(last, self.feed)).map(|()| signed)
        };
        let record = FeedRecord::new(self.feed, validators, sent.map(verify).transpose()?);
        Ok(Received { file, manifest, url, record })
    }

    /// Parses the answer as a delta feed's manifest. `None` if it is an ordinary list.
    fn manifest_in(&self, answer: File, last: Option<&FeedRecord>) -> Result<Option<Manifest>> {
        if self.feed.file_name() != MANIFEST {
            return Ok(None);
        }
        let (mut json, limit) = (Vec::new(), manifest::MAX_SIZE);
        answer.take(limit.0 + 1).read_to_end(&mut json)?;
        if !Manifest::is_manifest(&json) && last.is_none_or(|last| last.delta.is_none()) {
            return Ok(None);
        }
        ensure!(json.len() as u64 <= limit.0, "{MANIFEST} is larger than {}", limit.display().si());
        Manifest::parse(&json).map(Some)
    }

    /// Refuses a manifest that is older than the copy or, if signed, belongs to another feed.
    fn check_follows(&self, manifest: &Manifest, last: &FeedRecord) -> Result<()> {
        let Some(Position { name, serial }) = &last.delta else { return Ok(()) };
        let is_older = manifest.serial < *serial;
        if last.signed_for(self.feed).is_some() {
            ensure!(
                manifest.name == *name,
                "it is the feed {}, and was {name}; if it is the same, publish it with --name {name}",
                manifest.name
            );
            ensure!(
                !is_older,
                "{MANIFEST} is older than the copy that serves, as from a stale cache; \
                 a signed feed goes back only if the old list is published again"
            );
        }
        let stale_for = (self.feed.refresh * STALE_REFRESHES).min(LONGEST_STALE);
        if is_older
            && last.satisfies(self.feed)
            && last.fresh_at.elapsed().is_ok_and(|age| age < stale_for)
        {
            bail!(
                "{MANIFEST} is older than the copy that serves, as from a stale cache; \
                 if it stays so, it is followed within {}",
                humantime::format_duration(stale_for)
            );
        }
        Ok(())
    }

    /// Brings the copy of a delta feed to the state that `record` describes. Returns whether it may
    /// need a fold.
    fn catch_up(
        &self,
        files: &DeltaFiles,
        mut record: FeedRecord,
        sound: Option<&FeedRecord>,
        last: Option<&FeedRecord>,
    ) -> Result<bool> {
        let current = sound
            .zip(self.job.last())
            .and_then(|(record, serving)| CurrentCopy::open(&self.store, record, serving));
        match files.fetch(self.job, &self.store, current)? {
            Fetched::Whole(file) => {
                record.content = format!("base-{:016x}", fastrand::u64(..));
                self.replace(file, record, last).map(|()| true)
            }
            Fetched::Changes(update) => {
                let before = self.job.last().map_or(0, |old| old.summary().problems.count());
                record.content.clone_from(&update.record.content);
                record.entries = self.admit(update.table(), last)?;
                let (changed, wants_fold) = (update.changed, update.wants_fold());
                let version = update.commit(&self.store)?;
                self.store.finish(&record, &version)?;
                if version.summary().problems.count() > before {
                    self.log_skipped(version.summary());
                }
                let message =
                    format!("fetched changes from {}: {changed} added or removed", self.feed);
                self.job.serve(version, message).map(|()| wants_fold)
            }
        }
    }

    /// Replaces the copy with a whole new list.
    fn replace(
        &self,
        list: NamedTempFile,
        mut record: FeedRecord,
        last: Option<&FeedRecord>,
    ) -> Result<()> {
        let _guard = self.job.lock_cores();
        let prepared = self.store.prepare(list, &record)?;
        record.entries = self.admit(&prepared.table, last)?;
        let version = self.store.commit(prepared, &record)?;
        self.log_skipped(version.summary());
        self.job.serve(version, format!("fetched {} entries from {}", record.entries, self.feed))
    }

    /// Returns the new version's number of entries, or fails if it is held back.
    fn admit(&self, next: &Layered, last: Option<&FeedRecord>) -> Result<u64> {
        let serving = self.job.last().map(|version| version.summary().entries);
        let before = serving.or(last.map(|last| last.entries)).unwrap_or(0);
        let after = next.summary().entries;
        self.job.admit(SizeChange { before, after, emptied: None })?;
        Ok(after)
    }

    fn log_skipped(&self, summary: &Summary) {
        let (name, secrets) = (&self.job.list.rules.name, Secrets::of_feed(self.feed));
        for message in summary.problems.messages() {
            tracing::warn!("list {name}: skipped {}", secrets.hide(&message));
        }
    }
}
