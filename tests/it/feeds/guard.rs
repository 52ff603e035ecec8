//! One bad line in somebody else's list stops no innocent mail.

use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use bloomgate::address::{HashKind, Key};
use bloomgate::compile::guard::Guard;
use bloomgate::compile::{CompileOptions, Job, SourceFile};
use bloomgate::entry::Field;
use bloomgate::index::{Draft, IndexError, Record};

use super::server::ok;
use super::*;

/// Each dangerous key, with an innocent sender whom it would block.
const DANGERS: [(&str, &str); 8] = [
    ("gmail.com", "a@gmail.com"),
    ("co.uk", "a@shop.co.uk"),
    ("gen.nz", "a@shop.gen.nz"),
    ("eu.org", "a@club.eu.org"),
    ("bounces.sendgrid.net", "a@bounces.sendgrid.net"),
    ("ours.example", "a@ours.example"),
    ("boss@ours.example", "boss@ours.example"),
    ("noreply@", "noreply@bank.example"),
];

fn serving(body: impl AsRef<[u8]>, keys: &str) -> Daemon {
    let feed = feed_section(&Server::new(ok(body)).url("/"), keys);
    let daemon = serve(&site_with(&format!("protect = ['ours.example']\n{feed}")));
    daemon.log_line("list feed: fetched");
    daemon
}

#[test]
fn the_guard_holds_for_text_hashes_and_indexes_unless_the_feed_is_trusted() {
    for hash in [None, Some(HashKind::Fingerprint), Some(HashKind::Sha1), Some(HashKind::Sha256)] {
        let line = |key: &str| match hash {
            Some(kind) => format!("{}\n", Key::parse(key).unwrap().digest(kind)),
            None => format!("{key}\n"),
        };
        let keys =
            DANGERS.map(|(key, _)| key).into_iter().chain(["spam.example", "pest@gmail.com"]);
        let list: String = keys.map(line).collect();
        for (body, is_trusted) in
            [(list.clone().into(), false), (compiled(&list), false), (compiled(&list), true)]
        {
            let daemon = serving(body, &format!("trusted = {is_trusted}"));
            let mut policy = daemon.policy();
            for (key, innocent) in DANGERS {
                assert_eq!(policy.blocks(innocent), is_trusted, "{key} as {hash:?}");
            }
            for listed in ["a@sub.spam.example", "pest@gmail.com", "a@eu.org"] {
                assert!(policy.blocks(listed), "{listed} as {hash:?}");
            }
        }
    }
}

#[test]
fn catch_alls_wide_patterns_and_allows_are_skipped_and_reported() {
    let daemon =
        serving("*@*\n/\\.xyz$/\n<>\noffer*@*\nspam.example\nfriend@spam.example OK\n", "");
    let mut policy = daemon.policy();
    for innocent in ["a@shop.xyz", "", "offers@ours.example"] {
        assert!(!policy.blocks(innocent), "{innocent}");
    }
    assert!(policy.blocks("offers@shop.xyz") && policy.blocks("friend@spam.example"));
    assert_eq!(status(&daemon).skipped.count(), 4);
    assert!(daemon.log_line(":6: ").contains("may not allow"));
}

#[test]
fn a_line_gets_no_stronger_action_than_its_list_and_no_words_of_its_own() {
    let list = "a.example 554 Call 555-0100 to be delisted\nb.example DISCARD\n";
    for (action, answer) in [("tag", "PREPEND "), ("reject", "550 ")] {
        let daemon = serving(list, &format!("action = '{action}'"));
        for sender in ["x@a.example", "x@b.example"] {
            let given = daemon.policy().sender(sender);
            assert!(given.starts_with(answer) && !given.contains("delisted"), "{given}");
        }
    }
}

/// The entries that an untrusted list keeps, and the lines that it skips.
fn guarded(list: &[u8], fields: &[Field]) -> (Vec<String>, u64) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("list");
    std::fs::write(&path, list).unwrap();
    let mut options = CompileOptions { guard: Some(Guard::new(&[], [])), ..Default::default() };
    options.read.fields = fields.to_vec().into();
    let (sources, draft) = (SourceFile::all_in(&path).unwrap(), Draft::unnamed().unwrap());
    let index = Job::new(&sources, &options).run(&draft).unwrap();
    let mut kept = Vec::new();
    let keep = |record: Record| {
        kept.push(record.entry.to_string());
        Ok::<_, IndexError>(())
    };
    index.for_each(keep).unwrap();
    kept.sort();
    (kept, index.summary().problems.count())
}

fn networks(count: u32) -> String {
    (0..count).map(|number| format!("{}\n", Ipv4Addr::from(0x2d00_0000 + number))).collect()
}

#[test]
fn an_untrusted_list_supplies_only_the_fields_that_it_is_there_for() {
    let mixed =
        b"a.example\n198.51.100.0/24\n* client=192.0.2.7\nlink:b.example\nname:\"Jane Doe\"\n";
    assert_eq!(guarded(mixed, &[]), (vec!["a.example".into()], 4));
    let (kept, _) = guarded(mixed, &[Field::Sender, Field::Link]);
    assert!(kept.contains(&"link:b.example".into()) && !kept.concat().contains(['=', '"']));
    let drop = b"; a list of networks\n198.51.100.0/24 ; SBL1\n10.0.0.0/8 ; SBL2\ngmail.com\n";
    assert_eq!(guarded(drop, &[]), (vec!["198.51.100.0/24".into()], 2));
}

#[test]
fn the_whole_list_decides_its_field_whatever_it_begins_with() {
    let stray = format!("a.example\n{}", networks(20));
    for list in [stray.clone().into_bytes(), compiled(&stray)] {
        let (kept, skipped) = guarded(&list, &[]);
        assert_eq!((kept.len(), skipped), (20, 1));
    }
    // More networks than the first batch of lines holds.
    let senders: String = (0..20_000).map(|number| format!("s{number}.example\n")).collect();
    let (kept, skipped) = guarded((networks(100_000) + &senders).as_bytes(), &[]);
    assert_eq!((kept.len(), skipped), (20_000, 100_000));
}

#[test]
fn an_untrusted_list_from_a_pipe_keeps_all_its_entries() {
    let options = CompileOptions { guard: Some(Guard::new(&[], [])), ..Default::default() };
    for list in ["a.example\nb.example\n".to_owned(), networks(2)] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut writer, list.as_bytes()).unwrap();
        drop(writer);
        let path = format!("/dev/fd/{}", reader.as_raw_fd()).into();
        let (sources, draft) =
            ([SourceFile { path, name: "pipe".into() }], Draft::unnamed().unwrap());
        assert_eq!(Job::new(&sources, &options).run(&draft).unwrap().summary().entries, 2);
    }
}

#[test]
fn a_file_of_which_the_guard_leaves_nothing_does_not_refuse_its_directory() {
    let site = site_with("[[list]]\nname = 'feed'\nsource = 'shared'\ntrusted = false\n");
    std::fs::create_dir(site.path("shared")).unwrap();
    site.write("shared/a.txt", "gmail.com\n");
    site.write("shared/b.txt", "spam.example\n");
    let daemon = serve(&site);
    let mut policy = daemon.policy();
    assert!(policy.blocks("a@spam.example") && !policy.blocks("a@gmail.com"));
    assert_eq!(status(&daemon).skipped.count(), 1);

    // Such a file is also read alone, when it is the only one that changes.
    site.write("next", "co.uk\nfriend@spam.example OK\n");
    std::fs::rename(site.path("next"), site.path("shared/c.txt")).unwrap();
    crate::support::wait_for("the new file", || {
        (status(&daemon).skipped.count() == 3).then_some(())
    });
    assert!(policy.blocks("friend@spam.example"));

    site.write("shared/b.txt", "yahoo.com\n");
    site.run(&["compile", "--state", "unused"]).fails(&["no readable entry"]);
}
