//! Encodings, compression, raw fingerprints and directories.

use std::io::Write;

use bloomgate::list::{Format, MAX_LINE_BYTES, ReadOptions};

use super::{Folder, assert_refused, read, read_as, try_read};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

#[test]
fn encoding_line_ends_and_compression_change_nothing() {
    let lists = [
        "# list\njörg@example.com\nexample.org",
        "email;note\njörg@example.com;x\nexample.org;y\n",
        "[\n\"jörg@example.com\",\n\"example.org\"]\n",
    ];
    let expected = [(2, "jörg@example.com".to_owned()), (3, "example.org".to_owned())];
    for (list, line_end) in
        lists.iter().flat_map(|list| ["\n", "\r\n", "\r"].map(|end| (list, end)))
    {
        let text = list.replace('\n', line_end);
        let marked = format!("\u{feff}{text}");
        let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.into_bytes(), little, big, marked.into_bytes()] {
            for bytes in [gzip(&bytes), zstd(&bytes), bytes] {
                assert_eq!(read("list", &bytes).entries, expected, "{bytes:?}");
            }
        }
    }
}

#[test]
fn another_encoding_spoils_only_the_entries_that_hold_it() {
    let latin = b"a@example.com # caf\xe9\nj\xf6rg@example.com\n";
    read("list", latin).assert(&["a@example.com"], &[(2, "UTF-8")]);
}

#[test]
fn what_is_no_list_is_refused() {
    assert_refused("list", "<!DOCTYPE html>\n<p>a@example.com", "HTML");
    assert_refused("list.xlsx", "PK\x03\x04rest", "spreadsheet");
    assert_refused("access.db", "\0\0\0\0a@example.com", "postmap");
    assert_refused("list", vec![b'a'; MAX_LINE_BYTES * 5 / 4], "line 1 is longer");
    let text: String = (0..1000).map(|number| format!("u{number}@example.com\n")).collect();
    for whole in [gzip(text.as_bytes()), zstd(text.as_bytes())] {
        assert_refused("list", &whole[..whole.len() - 10], "cut off");
    }
}

#[test]
fn lines_keep_their_numbers_and_continuations_across_batches() {
    let text = "x".repeat(200);
    let list: String = (0..12_000).map(|n| format!("u{n}@x.test\r\n  REJECT {text}\r\n")).collect();
    let expected = (0..12_000).map(|n| (1 + 2 * n, format!("u{n}@x.test REJECT {text}")));
    assert!(read("access", list).entries.into_iter().eq(expected));
}

#[test]
fn raw_fingerprints_are_eight_bytes_each() {
    let raw = [0x0123_4567_89ab_cdef_u64, 0x0d0a_0d00_0000_00ff].map(u64::to_be_bytes).concat();
    let hex = ["0123456789abcdef", "0d0a0d00000000ff"];
    read_as(Format::Fingerprints, &raw).assert_clean(&hex);
    read_as(Format::Fingerprints, zstd(&raw)).assert_clean(&hex);
    read_as(Format::Fingerprints, hex.join("\n")).assert_clean(&hex);
    let options = ReadOptions { format: Format::Fingerprints, ..Default::default() };
    assert!(try_read("list", &raw[..15], &options).unwrap_err().contains("multiple of 8"));
}

#[test]
fn a_directory_is_its_lists_without_backups() {
    let lists = "a.txt|access|access.pcre|2027-01.txt|a-2027-01.txt|a.2027.txt|part.1|part.2|\
        mx-backup.txt|old-customers.txt|b (1).txt|copycats.txt|old.example.txt|feed.20270102";
    let backups = "a.txt~|#a.txt#|a.txt.bak|a.txt.dpkg-old|README.md|a.txt.bak.20270102|a.txt.1|\
        a.txt.20270102|a.txt.2027-01-02_10:30|a.txt-20270102|a.txt.2.gz|a.txt.old|a.txt_old|\
        a.txt.bak-ann|a.txt.bak2|a.txt.rpmsave|a.txt.~1~|a.txt.save.1|a.txt.02Jan2027|gone.txt.1|\
        a (copy).txt|a (another copy).txt|a - Copy (2).txt|a copy 2.txt|Copy of a.txt|a (1).txt|\
        a.old.txt|a_backup_2027-01-02.txt|access.1|access.20270102|access-20270102|access.db|\
        access.bak.20270102|access.20270102.bak|access_old";
    let folder = Folder::with(&[("lists/.a.txt.swp", "left.test"), ("lists/old/c", "left.test")]);
    for (number, name) in lists.split('|').enumerate() {
        let action =
            if name.ends_with("pcre") { "/x/ REJECT".into() } else { format!("{number}.test") };
        folder.write(&format!("lists/{name}"), action);
    }
    backups.split('|').for_each(|name| folder.write(&format!("lists/{name}"), "left.test"));
    let exported = folder.run("export lists").out;
    assert_eq!(exported.lines().count(), lists.split('|').count(), "{exported}");
    assert!(!exported.contains("left.test"));
    let linted = folder.run("lint lists").out;
    for name in backups.split('|') {
        assert!(linted.contains(&format!("lists/{name} is left out")), "{name}: {linted}");
    }
}
