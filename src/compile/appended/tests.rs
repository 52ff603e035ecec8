use std::fs;

use super::*;
use crate::compile::Job;
use crate::index::{Draft, IndexError, Layered, Skips};

/// A file's name, its first lines, and lines that are appended in pieces of any length.
const SAMPLES: [(&str, &str, &str); 8] = [
    (
        "list.txt",
        "\u{feff}a@x.test\n",
        "b@x.test\r\nbücher.example\n# note\na@x.test\nc@x.test\n  REJECT go\n# and\n\taway\n\
         bob@\nd@x.test\re@x.test\n*@*.glob.test\n*@*.glob.test\n192.0.2.0/24\nlast@x.test",
    ),
    ("sender_access", "a@x.test REJECT\n", "b@x.test\n OK\nc@x.test some_class\nd.test 550 no\n"),
    (
        "list.txt",
        "a@x.test\n",
        "if /@x/\n/^b/ REJECT\n/^c/ OK\nendif\n/^d/ REJECT\nendif.test\ne@x.test\n",
    ),
    (
        "client.cidr",
        "10.0.0.0/8 OK\n",
        "10.1.0.0/16 REJECT\n192.0.2.0/24 REJECT\n192.0.2.128/25 REJECT\n",
    ),
    (
        "list.csv",
        "note;sender;recipient\nx;a@x.test;u@r.test\n",
        "y;b@x.test;v@r.test\n\"two\nlines\";c@x.test;u@r.test\r\n;d@x.test;w@r.test\n",
    ),
    (
        "list.jsonl",
        "{\"email\":\"a@x.test\"}\n",
        "{\"email\":\"b@x.test\",\"by\":\"z@y.test\"}\n{\"email\":\"c@x.test\"}\n",
    ),
    ("hosts", "0.0.0.0 a.test\n", "0.0.0.0 b.test c.test\n127.0.0.1 d.test # x\n"),
    ("list.txt", "a@x.test\n", "@@\n@@\n@@\n@@\n@@\n@@\n@@\n@@\n@@\n@@\n@@\n@@\n"),
];

fn compile(source: &SourceFile, length: u64) -> Option<(Layered, SourceTally)> {
    let (draft, options) = (Draft::unnamed().unwrap(), CompileOptions::default());
    let (sources, lengths) = (std::slice::from_ref(source), &[length]);
    let mut parsed = Job { lengths, ..Job::new(sources, &options) }.parse(&draft, false).ok()?;
    let tally = parsed.tallies.remove(0);
    Some((parsed.write().unwrap().into(), tally))
}

fn described(table: &Layered, tally: &SourceTally) -> (Vec<(u64, String)>, u64, Skips) {
    let mut records = Vec::new();
    let keep = |record: Record| {
        records.push((record.line, record.entry.to_string()));
        Ok::<_, IndexError>(())
    };
    table.for_each(keep).unwrap();
    records.sort();
    (records, table.summary().entries, tally.problems.clone())
}

#[test]
fn appended_bytes_mean_what_a_compile_makes_of_them_wherever_they_are_cut() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(1));
    for (name, head, rest) in SAMPLES {
        // The second is longer than what decides the format, so that only its end is parsed.
        for comments in [0, if name.ends_with("jsonl") { 130 } else { 8 }] {
            let head = head.to_owned() + &format!("#{}\n", "x".repeat(9000)).repeat(comments);
            let source = SourceFile { path: folder.path().join(name), name: name.into() };
            fs::write(&source.path, head.clone() + rest).unwrap();
            let (mut length, end) = (head.len() as u64, (head.len() + rest.len()) as u64);
            let (mut table, mut tally) = compile(&source, length).unwrap();
            let (mut next, mut layered) = (length, 0);
            while next < end {
                next = end.min(next + random.u64(1..14));
                let (bytes, options) = (length..next, &CompileOptions::default());
                let appended = Appended { source: &source, number: 0, bytes, options };
                let read = appended.read(&tally, table.summary()).unwrap_or_default();
                let place = format!("{name} at {}", next - head.len() as u64);
                let Some(compiled) = compile(&source, next) else {
                    assert!(read.is_none(), "{place}");
                    continue;
                };
                layered += u32::from(read.is_some());
                let expected = described(&compiled.0, &compiled.1);
                (table, tally) = read.map_or(compiled, |it| (table.apply(&it.0).unwrap(), it.1));
                assert_eq!(described(&table, &tally), expected, "{place}");
                length = next;
            }
            assert!(layered >= 2, "{name} with {comments} comments");
        }
    }
}

#[test]
fn only_plain_text_is_cut_at_its_last_line_end() {
    let whole = |bytes: &[u8]| {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        whole_lines(&file, bytes.len() as u64, &CompileOptions::default()).unwrap()
    };
    assert_eq!([whole(b"a.test\nb.te"), whole(b"a.test\r\n"), whole(b"a.te")], [7, 8, 0].map(Some));
    assert_eq!([whole(b"\xff\xfea\0\n\0"), whole(b"\x1f\x8b\x08\0\n\0")], [None; 2]);
}
