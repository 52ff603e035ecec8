//! Compiling the same senders from each format.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use data_encoding::HEXLOWER;
use sha2::Digest;

use crate::bench::{Bench, MILLION, THOUSAND, write_whole};
use crate::command::{Usage, median_run};
use crate::figures::Unit;
use crate::lists::{List, Shape};
use crate::report::Report;
use crate::row::Row;

/// How the text of a file, or each entry, becomes bytes.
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

/// How to write a list in one format.
#[derive(Clone, Copy)]
struct Format {
    title: &'static str,
    file_name: &'static str,
    /// The value of `--format`.
    name: &'static str,
    /// The line for an entry, which stands in place of `%`.
    line: &'static str,
    /// The text before the first line, between two lines, and after the last.
    frame: [&'static str; 3],
    coding: Coding,
    shape: Shape,
    most_entries: u64,
}

const PLAIN: Format = Format {
    title: "Plain text",
    file_name: "a.txt",
    name: "auto",
    line: "%\n",
    frame: [""; 3],
    coding: Coding::Utf8,
    shape: Shape::Domains,
    most_entries: u64::MAX,
};
const IPV4: Format = Format { shape: Shape::Addresses, ..PLAIN };
const REGEXES: Format = Format { line: "/@%$/ REJECT\n", most_entries: 100_000, ..PLAIN };
const RPZ_HEAD: &str =
    "$TTL 300\n@ SOA localhost. root.localhost. 1 1h 15m 30d 2h\n  NS localhost.\n";

#[rustfmt::skip]
const CASES: [Format; 28] = [
    PLAIN,
    Format { title: "Postfix access", file_name: "access", line: "% REJECT no thanks\n", ..PLAIN },
    Format { title: "Sendmail access", file_name: "access", line: "From:%\tREJECT\n", ..PLAIN },
    Format { title: "SpamAssassin", file_name: "a.cf", line: "blocklist_from *@%\n", ..PLAIN },
    Format { title: "Exim", file_name: "senders", line: "%: sends spam\n", ..PLAIN },
    Format { title: "rspamd map", name: "rspamd", line: "% 1 # seen\n", ..PLAIN },
    Format { title: "hosts", line: "0.0.0.0 %\n", ..PLAIN },
    Format { title: "Adblock", name: "adblock", line: "||%^\n", ..PLAIN },
    Format { title: "RPZ", name: "rpz", line: "% CNAME .\n", frame: [RPZ_HEAD, "", ""], ..PLAIN },
    Format { title: "Postfix cidr", name: "cidr", line: "%/32 REJECT\n", ..IPV4 },
    Format { title: "Postfix regexp, up to 100k", name: "regexp", ..REGEXES },
    Format { title: "Postfix pcre, up to 100k", name: "pcre", ..REGEXES },
    Format { title: "dnset", name: "dnset", line: ".%\n", ..PLAIN },
    Format { title: "ip4set", name: "ip4set", ..IPV4 },
    Format { title: "ip4tset", name: "ip4tset", ..IPV4 },
    Format { title: "ip4trie", name: "ip4trie", line: "%/32\n", ..IPV4 },
    Format { title: "ip6tset", name: "ip6tset", shape: Shape::Ipv6Subnets, ..PLAIN },
    Format { title: "ip6trie", name: "ip6trie", shape: Shape::Ipv6Networks, ..PLAIN },
    Format { title: "combined", line: ".%\n", frame: ["$DATASET dnset @\n", "", ""], ..PLAIN },
    Format {
        title: "CSV", file_name: "a.csv", line: "7,%,\"spam, twice\"\n",
        frame: ["id,sender,note\n", "", ""], ..PLAIN
    },
    Format { title: "JSON", file_name: "a.json", line: "\"%\"", frame: ["[", ",", "]"], ..PLAIN },
    Format { title: "JSON Lines", file_name: "a.jsonl", line: "{\"sender\":\"%\"}\n", ..PLAIN },
    Format {
        title: "UTF-16", line: "%\r\n", frame: ["\u{feff}", "", ""], coding: Coding::Utf16, ..PLAIN
    },
    Format { title: "gzip", file_name: "a.txt.gz", coding: Coding::Gzip, ..PLAIN },
    Format { title: "zstd", file_name: "a.txt.zst", coding: Coding::Zstd, ..PLAIN },
    Format { title: "SHA-1", coding: Coding::Sha1, ..PLAIN },
    Format { title: "SHA-256", coding: Coding::Sha256, ..PLAIN },
    Format {
        title: "Raw fingerprints", name: "fingerprints", line: "%",
        coding: Coding::RawFingerprint, ..PLAIN
    },
];

pub const FORMATS: Row = Row {
    name: "formats",
    title: "Formats",
    about: "Compiling domains, or addresses where the format holds those, from each format. Memory \
        and the last column are for the largest size, which is run once.",
    measure: |bench, report| {
        beside_plain(bench, report, &CASES, &[THOUSAND, MILLION, 10 * MILLION])
    },
};

pub const FORMATS_100M: Row = Row {
    name: "formats-100m",
    title: "Formats at 100M",
    about: "The same with 100M entries, for one format of each kind of reader.",
    measure: |bench, report| {
        let titles = ["Plain text", "Postfix access", "ip4set", "CSV", "JSON", "zstd"];
        let cases = Vec::from_iter(CASES.into_iter().filter(|it| titles.contains(&it.title)));
        beside_plain(bench, report, &cases, &[100 * MILLION])
    },
};

fn beside_plain(bench: &Bench, report: &mut Report, cases: &[Format], sizes: &[u64]) -> Result<()> {
    let sizes: Vec<u64> = sizes.iter().map(|size| bench.scaled(*size)).collect();
    report.table_by_size(&["Format"], &sizes, &["Peak memory", "Time over plain"]);
    let (mut plain, mut times, mut memories) = (None, Vec::new(), Vec::new());
    for &format in cases {
        let list = |size: &u64| List {
            shape: format.shape,
            first: 0,
            entries: format.most_entries.min(*size),
        };
        let usages = sizes.iter().map(|size| compile(bench, list(size), format));
        let usages = usages.collect::<Result<Vec<_>>>()?;
        let largest = usages[usages.len() - 1];
        let plain: &Usage = plain.get_or_insert(largest);
        let slower = largest.seconds / plain.seconds;
        if format.most_entries == PLAIN.most_entries {
            times.push((format.title.into(), slower));
            memories.push((format.title.into(), largest.peak_bytes / plain.peak_bytes));
        }
        let last_cells = [Unit::Bytes.show(largest.peak_bytes), Unit::Times.show(slower)];
        report.line(&[format.title], usages.iter().map(|usage| usage.time()).chain(last_cells));
    }
    report.worst_at_most("Slowest format: time over plain text's", Unit::Times, &times, 3.0);
    report.worst_at_most(
        "Largest format: peak memory over plain text's",
        Unit::Times,
        &memories,
        1.5,
    );
    Ok(())
}

fn compile(bench: &Bench, list: List, format: Format) -> Result<Usage> {
    let (file, index) = (bench.scratch.join(format.file_name), bench.scratch.join("index"));
    write_file(&file, list, format)?;
    let compile =
        bench.bloomgate("compile").arg(&file).flag("--format", format.name).flag("-o", &index);
    let run = || compile.run()?.finished();
    // Three runs of every format at the largest size would take too long.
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
    write_whole(path, |out| match format.coding {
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

fn write_entries(out: impl Write, list: List, format: Format) -> io::Result<()> {
    let Format { frame: [head, between, tail], coding, .. } = format;
    let (before, after) = format.line.split_once('%').expect("a line has a place for its entry");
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
