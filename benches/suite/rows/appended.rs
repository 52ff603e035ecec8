//! Lines appended to a large list, and look-ups through the layer that they make.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::bench::{Bench, MILLION, warm};
use crate::figures::{Unit, count, quantile};
use crate::lists::List;
use crate::load::Load;
use crate::protocol::Protocol;
use crate::report::Report;
use crate::row::Row;
use crate::server::Server;

const PROTOCOLS: [Protocol; 2] = [Protocol::Milter, Protocol::HttpBatch];
const LINES_PER_SECOND: u64 = 100;
/// The background check begins 30 seconds after an append, and has ended by this time.
const UNTIL_CHECKED: Duration = Duration::from_secs(38);
const STREAM_SECONDS: f64 = 65.0;

/// A daemon on a copy of a list that can be appended to.
struct Growing {
    daemon: Server,
    file: File,
    list: List,
    state: PathBuf,
}

impl Growing {
    fn start(bench: &Bench, list: List, name: &str) -> Result<Self> {
        let [path, state] = ["txt", "state"].map(|it| bench.scratch.join(name).with_extension(it));
        fs::copy(bench.text(list)?, &path)?;
        let file = File::options().append(true).open(&path)?;
        file.sync_all()?;
        let daemon = bench.daemon(&[path], &PROTOCOLS).state(&state);
        let daemon = daemon.serve(Load::new(Protocol::Milter, list.queries()))?;
        Ok(Self { daemon, file, list, state })
    }

    fn append(&mut self, lines: u64) -> Result<()> {
        let (mut text, first) = (String::new(), self.list.numbers().end);
        for number in first..first + lines {
            self.list.shape.push_entry(number, &mut text);
            text.push('\n');
        }
        self.list.entries += lines;
        Ok(self.file.write_all(text.as_bytes())?)
    }

    fn serves(&self, number: u64) -> bool {
        let one = List { first: number, entries: 1, ..self.list };
        let load = Load::new(Protocol::Milter, one.queries());
        load.ask_about_listed(&self.daemon, Duration::from_secs(5)).is_ok()
    }

    fn wait_for_last_line(&self) -> Result<f64> {
        let started = Instant::now();
        while !self.serves(self.list.numbers().end - 1) {
            ensure!(started.elapsed().as_secs() < 120, "an appended line is not in force");
            sleep(Duration::from_millis(10));
        }
        Ok(started.elapsed().as_secs_f64())
    }
}

fn has_layer(state: &Path) -> Result<bool> {
    let mut files = fs::read_dir(state.join("cache"))?.flatten();
    Ok(files.any(|file| file.path().extension().is_some_and(|it| it == "layer")))
}

pub const APPENDED: Row = Row {
    name: "appended",
    title: "Appended lines",
    about: "One line is appended to a list in use, and then 1% more lines, which make a layer. The \
        bytes written include those of the background check. The memory is that of one daemon \
        before and after.",
    measure: appended,
};

fn appended(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(100 * MILLION);
    let (mut growing, size) = (Growing::start(bench, list, "huge")?, count(list.entries));
    let before = growing.daemon.written_bytes()?;
    growing.append(1)?;
    let seconds = growing.wait_for_last_line()?;
    sleep(UNTIL_CHECKED.mul_f64(bench.scale.clamp(0.1, 1.0)));
    let bytes = growing.daemon.written_bytes()? - before;
    report.at_most(&format!("One line appended to {size}: in force"), Unit::Seconds, seconds, 2.0);
    report.headline();
    report.at_most(&format!("One line appended to {size}: written"), Unit::Bytes, bytes, 1e6);

    // Requests take memory too, so the daemon gets them before its size is first read.
    for protocol in PROTOCOLS {
        Load::new(protocol, list.queries()).run_for(&growing.daemon, bench.round_time())?;
    }
    let resident_before = growing.daemon.resident_bytes();
    growing.append(list.entries / 100)?;
    growing.wait_for_last_line()?;
    let plain = bench.daemon(&[bench.index(list)?], &PROTOCOLS);
    let plain = plain.serve(Load::new(Protocol::Milter, list.queries()))?;
    // The kernel may have dropped the index during the wait above.
    for file in fs::read_dir(growing.state.join("cache"))? {
        warm(file?.path())?;
    }
    report.table(&["Look-ups"], &["Index alone", "With a 1% layer"]);
    for (name, protocol) in ["Milter", "HTTP batches"].into_iter().zip(PROTOCOLS) {
        let [without, with] = bench.compare([
            (&plain, Load::new(protocol, list.queries())),
            (&growing.daemon, Load::new(protocol, growing.list.queries())),
        ])?;
        report.line(&[name], [without, with].map(|sample| Unit::PerSecond.show(sample.rate)));
        let measure = format!("{name} with a 1% layer over {size}: share of the rate");
        report.at_least(&measure, Unit::Percent, with.rate / without.rate, 0.95);
    }
    ensure!(has_layer(&growing.state)?, "the layer is gone");
    let resident = [resident_before, growing.daemon.resident_bytes()];
    report.line(&["Resident memory"], resident.map(|bytes| Unit::Bytes.show(bytes)));
    let measure = format!("A 1% layer over {size}: more memory");
    report.at_most(&measure, Unit::Percent, resident[1] / resident[0] - 1.0, 0.15);
    Ok(())
}

pub const STREAMED: Row = Row {
    name: "streamed",
    title: "A stream of appended lines",
    about: "Lines are appended without pause to a list in use, for long enough to include background \
        checks.",
    measure: streamed,
};

fn streamed(bench: &Bench, report: &mut Report) -> Result<()> {
    let list = bench.mailboxes(10 * MILLION);
    let lines = LINES_PER_SECOND * (STREAM_SECONDS * bench.scale.clamp(0.1, 1.0)) as u64;
    let mut growing = Growing::start(bench, list, "streamed")?;
    let (cpu_before, started) = (growing.daemon.cpu_seconds(), Instant::now());
    let time_of = |line: u64| Duration::from_secs(line) / LINES_PER_SECOND as u32;
    // Lines come into force in order, so the oldest one that is still missing has waited the longest.
    let (mut oldest, mut delays) = (0, Vec::new());
    for line in 0..lines {
        sleep(time_of(line).saturating_sub(started.elapsed()));
        growing.append(1)?;
        while line % 10 == 9 && oldest <= line && growing.serves(list.numbers().end + oldest + 9) {
            delays.push(started.elapsed().saturating_sub(time_of(oldest)).as_secs_f64());
            oldest += 10;
        }
    }
    growing.wait_for_last_line()?;
    delays.push(started.elapsed().saturating_sub(time_of(oldest)).as_secs_f64());
    let share = (growing.daemon.cpu_seconds() - cpu_before) / started.elapsed().as_secs_f64();
    let job = format!("100 lines a second appended to {}", count(list.entries));
    report.at_most(&format!("{job}: longest wait"), Unit::Seconds, quantile(delays, 1.0), 2.0);
    report.at_most(&format!("{job}: share of a core"), Unit::Percent, share, 0.1);
    Ok(())
}
