//! A billion raw fingerprints, or as many as the disk can hold.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, GIBIBYTE, MILLION, empty_folder, write_whole};
use crate::command::{Usage, median_run};
use crate::figures::{Unit, count};
use crate::floor;
use crate::lists::{List, Shape, mailbox_hash};
use crate::load::{Load, Sample};
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;

const ENTRIES: u64 = 1_000 * MILLION;
/// One fingerprint in this many is that of an address which queries ask about.
const ENTRIES_PER_ADDRESS: u64 = 100;
/// The most disk space that the benchmark takes.
const MOST_DISK_BYTES: f64 = 45e9;
const CAP_SECONDS: f64 = 1800.0;

pub const BILLION: Row = Row {
    name: "billion",
    title: "A billion entries",
    about: "Raw 8-byte fingerprints: one in a hundred is that of an address which queries ask about, \
        and the rest are random. A trial compile shows how many fit the free disk, up to a \
        billion. The index is in the page cache only as far as the compile has left it there. \
        The first start verifies it, and a restart is one with the same state.",
    measure,
};

/// An index, and what it took to build it.
struct Compiled {
    index: PathBuf,
    addresses: List,
    usage: Usage,
    /// The source, the temporary files and the index, when together they were largest.
    peak_disk_bytes: f64,
}

fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let entries = entries_that_fit(bench)?;
    let Compiled { index, addresses, usage, peak_disk_bytes } = compile(bench, entries)?;
    let size = format!("{} fingerprints", count(entries));
    report.at_least("Fingerprints that fit the disk", Unit::Count, entries as f64, ENTRIES as f64);
    report.at_most(
        &format!("Compile {size}: peak memory"),
        Unit::Bytes,
        usage.peak_bytes,
        GIBIBYTE,
    );
    report.headline();
    report.table(
        &["Compile"],
        &[&Usage::COLUMNS[..], &["Index", "Peak disk, with the source"]].concat(),
    );
    let on_disk = [index.metadata()?.len() as f64, peak_disk_bytes].map(|it| Unit::Bytes.show(it));
    report.line(&[&size], usage.cells().into_iter().chain(on_disk));

    let protocols = [Protocol::Policy, Protocol::HttpBatch];
    let [policy, batches] = protocols.map(|protocol| Load::new(protocol, addresses.queries()));
    let command = bench.daemon(&[index], &protocols).state(&bench.scratch.join("state"));
    let start = || policy.time_start(&mut command.start()?, CAP_SECONDS)?.finished();
    let (first_start, restart) = (start()?, median_run(start)?);
    report.at_most(&format!("Restart on {size}"), Unit::Seconds, restart.seconds, 2.0);
    report.headline();
    report.table(&["Until the first answer"], &Usage::COLUMNS);
    report.line(&["First start"], first_start.cells());
    report.line(&["Restart"], restart.cells());

    let daemon = command.serve(policy)?;
    let floor = floor::start(bench, &daemon, policy)?;
    let samples = bench.compare([(&daemon, policy), (&floor, policy)])?;
    report.table(&["Policy"], &Sample::COLUMNS);
    report.line(&[daemon.name], samples[0].cells());
    report.line(&[floor.name], samples[1].cells());
    let goal = 2.2e9 * entries as f64 / ENTRIES as f64;
    report.at_most(
        &format!("Resident memory, serving {size}"),
        Unit::Bytes,
        daemon.resident_bytes(),
        goal,
    );
    report.headline();
    // The first wrong verdict would end the row.
    let asked = Unit::Count.show(bench.ask_at_least(&daemon, batches, 5 * MILLION)?);
    report.at_most(&format!("Wrong verdicts in {asked} queries"), Unit::Count, 0.0, 0.0);
    Ok(())
}

/// Deletes the other rows' files, and compiles a twentieth to learn the disk space of an entry.
fn entries_that_fit(bench: &Bench) -> Result<u64> {
    empty_folder(&bench.data)?;
    let wanted = bench.scaled(ENTRIES);
    let space = (0.98 * free_bytes(&bench.scratch)?).min(MOST_DISK_BYTES);
    let trial = compile(bench, wanted / 20)?;
    fs::remove_file(trial.index)?;
    // The margin is for the records that a small compile keeps in memory.
    let needed = 20.0 * trial.peak_disk_bytes * 1.05;
    // Whole hundredths of the wanted size make a round number.
    let percent = (100.0 * space / needed).min(100.0) as u64;
    ensure!(percent > 0, "only {} of disk are free", Unit::Bytes.show(space));
    Ok(wanted / 100 * percent)
}

fn compile(bench: &Bench, entries: u64) -> Result<Compiled> {
    let [source, index] = ["fingerprints", "index"].map(|name| bench.scratch.join(name));
    let addresses =
        List { shape: Shape::Mailboxes, first: 0, entries: entries.div_ceil(ENTRIES_PER_ADDRESS) };
    write_fingerprints(&source, entries)?;
    let command = bench.bloomgate("compile").arg(&source).flag("--format", "fingerprints");
    let command = command.flag("-o", &index).arg("--json").cap(CAP_SECONDS);

    let free_before = free_bytes(&bench.scratch)?;
    let mut least_free = free_before;
    let usage = thread::scope(|scope| {
        let compile = scope.spawn(|| command.run());
        while !compile.is_finished() {
            least_free = least_free.min(free_bytes(&bench.scratch)?);
            thread::sleep(Duration::from_millis(10));
        }
        compile.join().expect("running a command does not panic")?.finished()
    })?;
    let summary: serde_json::Value = serde_json::from_slice(&fs::read(bench.output())?)?;
    let counted =
        |key: &str| summary[key].as_u64().with_context(|| format!("no {key} in {summary}"));
    ensure!(
        counted("entries")? + counted("duplicates")? == entries,
        "entries were lost: {summary}"
    );
    let written = (free_before - least_free).max(index.metadata()?.len() as f64);
    let peak_disk_bytes = source.metadata()?.len() as f64 + written;
    fs::remove_file(source)?;
    Ok(Compiled { index, addresses, usage, peak_disk_bytes })
}

fn write_fingerprints(path: &Path, entries: u64) -> Result<()> {
    let (mut random, mut address) = (fastrand::Rng::with_seed(1), String::new());
    write_whole(path, |out| {
        (0..entries).try_for_each(|i| {
            if !i.is_multiple_of(ENTRIES_PER_ADDRESS) {
                return out.write_all(&random.u64(..).to_le_bytes());
            }
            address.clear();
            Shape::Mailboxes.push_entry(i / ENTRIES_PER_ADDRESS, &mut address);
            out.write_all(&mailbox_hash(&address)[..8])
        })
    })
}

fn free_bytes(folder: &Path) -> Result<f64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail as f64 * disk.f_frsize as f64)
}
