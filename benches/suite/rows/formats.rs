//! Compiling the same senders from each format.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use data_encoding::HEXLOWER;
use sha2::Digest;

use crate::bench::{Bench, MILLION, THOUSAND, write_whole};
use crate::command::{Usage, median_run};
use crate::figures::{Unit, count};
use crate::lists::{List, Shape};
use crate::report::Report;
use crate::row::Row;

/// Turns the text of a file into its bytes.
#[derive(Clone, Copy)]
enum Coding {
    Utf8,
    Utf16,
    Gzip,
    Zstd,
    Sha1,
    Sha256,
    RawFingerprint,
}

/// Title, file name, `--format`, coding, and the text: before the entries, before each, after
/// each, between two, and at the end.
type Format = (&'static str, &'static str, &'static str, Coding, [&'static str; 5]);

const LINES: [&str; 5] = ["", "", "\n", "", ""];
const CASES: [Format; 16] = [
    ("Plain text", "a.txt", "auto", Coding::Utf8, LINES),
    ("Postfix access", "access", "auto", Coding::Utf8, ["", "", " REJECT no thanks\n", "", ""]),
    ("Sendmail access", "access", "auto", Coding::Utf8, ["", "From:", "\tREJECT\n", "", ""]),
    ("SpamAssassin", "a.cf", "auto", Coding::Utf8, ["", "blocklist_from *@", "\n", "", ""]),
    ("Exim", "senders", "auto", Coding::Utf8, ["", "", ": sends spam\n", "", ""]),
    ("rspamd map", "a.map", "rspamd", Coding::Utf8, ["", "", " 1 # seen\n", "", ""]),
    ("rbldnsd dnset", "zone", "dnset", Coding::Utf8, ["", ".", "\n", "", ""]),
    (
        "CSV",
        "a.csv",
        "auto",
        Coding::Utf8,
        ["id,sender,note\n", "7,", ",\"spam, twice\"\n", "", ""],
    ),
    ("JSON array", "a.json", "auto", Coding::Utf8, ["[", "\"", "\"", ",", "]"]),
    ("JSON Lines", "a.jsonl", "auto", Coding::Utf8, ["", "{\"sender\":\"", "\"}\n", "", ""]),
    ("UTF-16", "a.txt", "auto", Coding::Utf16, ["\u{feff}", "", "\r\n", "", ""]),
    ("gzip", "a.txt.gz", "auto", Coding::Gzip, LINES),
    ("zstd", "a.txt.zst", "auto", Coding::Zstd, LINES),
    ("SHA-1", "a.txt", "auto", Coding::Sha1, LINES),
    ("SHA-256", "a.txt", "auto", Coding::Sha256, LINES),
    ("Raw fingerprints", "a.bin", "fingerprints", Coding::RawFingerprint, [""; 5]),
];

pub const FORMATS: Row = Row {
    name: "formats",
    title: "Formats",
    about: "Compiling the same entries from each format. Memory and the last column are for the \
        largest size, which is run once.",
    measure: beside_plain,
};

fn beside_plain(bench: &Bench, report: &mut Report) -> Result<()> {
    let lists = [THOUSAND, MILLION, 100 * MILLION].map(|size| bench.list(Shape::Domains, size));
    let titles = lists.map(|list| format!("{} entries", count(list.entries)));
    let titles = [&titles.each_ref().map(String::as_str)[..], &["Peak memory", "Time over plain"]];
    report.table(&["Format"], &titles.concat());
    let mut largest: Vec<(&str, Usage)> = Vec::new();
    for format in CASES {
        let usages =
            lists.iter().map(|it| compile(bench, *it, format)).collect::<Result<Vec<_>>>()?;
        largest.push((format.0, usages[2]));
        let slower = Unit::Times.show(usages[2].seconds / largest[0].1.seconds);
        let memory = Unit::Bytes.show(usages[2].peak_bytes);
        report.line(&[format.0], usages.iter().map(|usage| usage.time()).chain([memory, slower]));
    }
    let mut worst = |measure: &str, figure: fn(&Usage) -> f64, goal| {
        let order = |a: &&(_, Usage), b: &&(_, Usage)| figure(&a.1).total_cmp(&figure(&b.1));
        let (name, usage) = largest.iter().max_by(order).expect("there are formats");
        let times = figure(usage) / figure(&largest[0].1);
        report.at_most(&format!("{measure} over plain text's ({name})"), Unit::Times, times, goal);
    };
    worst("Slowest format: time", |usage| usage.seconds, 3.0);
    worst("Largest format: peak memory", |usage| usage.peak_bytes, 1.5);
    Ok(())
}

fn compile(bench: &Bench, list: List, format: Format) -> Result<Usage> {
    let (file, index) = (bench.scratch.join(format.1), bench.scratch.join("index"));
    write_file(&file, list, format)?;
    let compile =
        bench.bloomgate("compile").arg(&file).flag("--format", format.2).flag("-o", &index);
    let run = || compile.run()?.finished();
    // Three runs of every format at the largest size would take longer than any other row.
    let usage = if list.entries > MILLION { run()? } else { median_run(run)? };
    bench.check(
        bench.check_command(&index),
        list.queries_with(50),
        bench.scaled(100 * THOUSAND),
    )?;
    [file, index].iter().try_for_each(fs::remove_file)?;
    Ok(usage)
}

fn write_file(path: &Path, list: List, format: Format) -> Result<()> {
    write_whole(path, |out| match format.3 {
        Coding::Gzip => {
            let mut packer = flate2::write::GzEncoder::new(out, flate2::Compression::fast());
            write_entries(&mut packer, list, format).and_then(|()| packer.try_finish())
        }
        Coding::Zstd => {
            let mut packer = zstd::Encoder::new(out, 1)?;
            write_entries(&mut packer, list, format).and_then(|()| packer.do_finish())
        }
        _ => write_entries(out, list, format),
    })
}

fn write_entries(out: impl Write, list: List, (.., coding, text): Format) -> io::Result<()> {
    let [head, before, after, between, tail] = text;
    let (mut out, mut entry, mut row) = (BufWriter::new(out), String::new(), String::new());
    for i in list.numbers() {
        entry.clear();
        list.shape.push_entry(i, &mut entry);
        row.clear();
        row.extend([if i == list.first { head } else { between }, before]);
        match coding {
            Coding::Sha1 => HEXLOWER.encode_append(&sha1::Sha1::digest(&entry), &mut row),
            Coding::Sha256 => HEXLOWER.encode_append(&sha2::Sha256::digest(&entry), &mut row),
            Coding::RawFingerprint => out.write_all(&sha2::Sha256::digest(&entry)[..8])?,
            _ => row += &entry,
        }
        row.extend([after, if i + 1 == list.numbers().end { tail } else { "" }]);
        match coding {
            Coding::Utf16 => {
                row.encode_utf16().try_for_each(|it| out.write_all(&it.to_le_bytes()))?
            }
            _ => out.write_all(row.as_bytes())?,
        }
    }
    out.flush()
}
