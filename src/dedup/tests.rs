use std::collections::HashSet;
use std::io::{self, Read};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::job::MIN_LINE_LIMIT;
use super::*;
use crate::filter::SeenFilter;

/// Gives out its bytes in pieces of uneven length, as a pipe does.
struct Trickle(io::Cursor<Vec<u8>>, fastrand::Rng);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.1.usize(1..=buffer.len().max(1)).min(buffer.len());
        self.0.read(&mut buffer[..len])
    }
}

fn sources(files: &[Vec<u8>]) -> Vec<Source> {
    let source = |bytes: &Vec<u8>| {
        let reader = Trickle(io::Cursor::new(bytes.clone()), fastrand::Rng::with_seed(1));
        Source::Stream { name: "input".into(), reader: Box::new(reader) }
    };
    files.iter().map(source).collect()
}

fn job(memory: usize, threads: usize) -> Job {
    Job { comparison: Comparison::default(), memory, threads, temporary_dir: std::env::temp_dir() }
}

fn assert_agrees_with_a_plain_set(job: &Job, files: &[Vec<u8>]) {
    let (mut seen, mut expected, mut lines) = (HashSet::new(), Vec::new(), 0);
    for line in files.iter().flat_map(|file| file.split_inclusive(|&byte| byte == b'\n')) {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        lines += 1;
        if seen.insert(line) {
            expected.extend([line, b"\n"].concat());
        }
    }
    let counts = Counts { lines, distinct: seen.len() as u64 };
    let mut printed = Vec::new();
    assert_eq!(exact(job, sources(files), Some(&mut printed)).unwrap(), counts);
    assert!(printed == expected);
    assert_eq!(exact(job, sources(files), None).unwrap(), counts);

    let (mut filter, mut printed) = (SeenFilter::new(1 << 23, 10).unwrap(), Vec::new());
    let found = approximate(job, sources(files), Some(&mut printed), &mut filter, |_| ());
    assert_eq!(found.unwrap(), counts);
    assert!(printed == expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_bytes_under_a_tiny_memory_cap_agree_with_a_plain_set(
        files in prop::collection::vec(
            prop::collection::vec(prop::sample::select(&b"\n\n\r\0\xffab"[..]), 0..3000), 0..4),
        memory in prop::sample::select(&[0, 8 << 10, 16 << 10, 1 << 20][..]),
        threads in 1..5_usize,
    ) {
        assert_agrees_with_a_plain_set(&job(memory, threads), &files);
    }

    #[test]
    fn quoted_rows_stay_whole_wherever_blocks_end(
        rows in prop::collection::vec(("[ab\",\n]{0,3}", "[ab\r\n]{0,40}"), 1..200),
        line_end in prop::sample::select(&["\n", "\r\n"][..]),
        memory in prop::sample::select(&[0, 1 << 20][..]),
    ) {
        let (mut seen, mut file, mut expected) = (HashSet::new(), String::new(), String::new());
        for (key, other) in &rows {
            let row = format!("x,\"{}\",\"{other}\"{line_end}", key.replace('"', "\"\""));
            file += &row;
            if seen.insert(key.trim()) {
                expected += &row;
            }
        }
        let mut job = job(memory, 3);
        let columns = vec!["2".parse().unwrap()];
        job.comparison.fields = Some(Fields { columns, delimiter: Some(b',') });
        let mut printed = Vec::new();
        exact(&job, sources(&[file.into()]), Some(&mut printed)).unwrap();
        prop_assert_eq!(String::from_utf8(printed).unwrap(), expected);
    }
}

#[test]
fn skewed_lines_of_every_length_agree_with_a_plain_set() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut file = Vec::new();
    for n in 0..30_000 {
        let id = if n > 10_000 && random.bool() { 9001 } else { random.usize(..9000) };
        let padding = if id % 3000 == 0 { 100_000 } else { id % 300 };
        file.extend(format!("{id}{}\n", "x".repeat(padding)).bytes());
    }
    for memory in [12 << 10, 1 << 20, 64 << 20] {
        assert_agrees_with_a_plain_set(&job(memory, 2), std::slice::from_ref(&file));
    }
}

#[test]
fn a_line_is_taken_up_to_the_limit_and_refused_past_it() {
    let line = |len| [vec![b'x'; len], b"\n".to_vec()].concat();
    let job = job(1 << 20, 2);
    let file = [line(MIN_LINE_LIMIT), line(3), line(MIN_LINE_LIMIT - 1)].concat().repeat(2);
    assert_agrees_with_a_plain_set(&job, &[file]);
    let error = exact(&job, sources(&[line(2 * MIN_LINE_LIMIT)]), None).unwrap_err();
    assert!(error.to_string().starts_with("input: a line is longer than 1.0 MiB"), "{error}");
}

#[test]
fn a_quote_counts_as_open_only_under_the_delimiter_in_use() {
    let mut job = job(1 << 20, 1);
    job.comparison.fields = Some(Fields { columns: vec!["1".parse().unwrap()], delimiter: None });
    let count = |rows: &str| exact(&job, sources(&[rows.into()]), None);
    assert_eq!(count("1,\"a;\"\n1,b\n2,c\n").unwrap(), Counts { lines: 3, distinct: 2 });
    assert_eq!(count("").unwrap(), Counts::default());
    for rows in ["1,\"a\n1,b\n", "1;\"a\n1;b\n"] {
        assert!(count(rows).unwrap_err().to_string().contains("never closed"), "{rows}");
    }
}

/// The distinct rows of a table whose reads end at `cut`, or the error.
fn distinct_rows(table: &str, column: &str, cut: usize) -> Result<String, String> {
    let mut job = job(1 << 20, 1);
    let columns = vec![column.parse().unwrap()];
    job.comparison.fields = Some(Fields { columns, delimiter: None });
    let [start, rest] = [&table[..cut], &table[cut..]].map(|part| io::Cursor::new(part.to_owned()));
    let source = Source::Stream { name: "input".into(), reader: Box::new(start.chain(rest)) };
    let mut printed = Vec::new();
    exact(&job, vec![source], Some(&mut printed)).map_err(|error| error.to_string())?;
    Ok(String::from_utf8(printed).unwrap())
}

#[test]
fn a_title_that_arrives_alone_is_not_taken_for_the_header() {
    let table = "Email\nname,email\nJo,a@x.test\nJo,b@x.test\n";
    for cut in 0..table.len() {
        let rows = distinct_rows(&format!("{table}Al,a@x.test\n"), "email", cut);
        assert_eq!(rows.unwrap(), table, "{cut}");
    }
}

#[test]
fn commas_in_cells_of_several_lines_do_not_decide_the_delimiter() {
    let row = |n| format!("{n};\"1, High Street\nLeeds, Yorkshire\nEngland\"\n");
    let table: String = (0..40).map(row).collect();
    for cut in (0..table.len()).step_by(50) {
        assert_eq!(distinct_rows(&table, "2", cut).unwrap(), row(0), "{cut}");
    }
}

#[test]
fn any_table_gives_the_same_rows_wherever_a_read_ends() {
    let pieces = ["email", "a", "\"", ",", ";", "\t", "\n", "\n", "\n", "\r\n", "\r", " "];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let some: Vec<_> = (0..12).map(|_| random.choice(pieces).unwrap()).collect();
        let len = random.usize(1..300);
        let table: String = (0..len).map(|_| *random.choice(&some).unwrap()).collect();
        let column = random.choice(["1", "2", "email"]).unwrap();
        let cut = random.usize(..table.len());
        let whole = distinct_rows(&table, column, 0);
        assert_eq!(distinct_rows(&table, column, cut), whole, "{table:?}, {column}, {cut}");
    }
}

#[test]
fn a_failed_write_stops_every_thread_and_is_the_result() {
    let file: String = (0..5000).map(|n| format!("{n}\n")).collect();
    // The first fails while lines are still read, the second while put-off lines are printed.
    for room in [100, 20_000] {
        let mut full = &mut vec![0; room][..];
        let result = exact(&job(16 << 10, 4), sources(&[file.clone().into()]), Some(&mut full));
        assert_eq!(result.unwrap_err().kind(), io::ErrorKind::WriteZero);
    }
}
