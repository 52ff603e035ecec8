//! Other people's lists, which are read from `../shared/data` where that exists.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use bloomgate::address::{HashKind, Key};

use super::{Folder, Read, read};

fn data() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").canonicalize();
    folder.inspect_err(|_| eprintln!("skipped: there is no ../shared/data")).ok()
}

fn read_file(data: &Path, name: &str) -> Read {
    read(name, fs::read(data.join(name)).unwrap())
}

#[test]
fn each_list_loads_with_hardly_a_line_lost() {
    let Some(data) = data() else { return };
    for name in [
        "burner-email-providers/emails.txt",
        "disposable/domains.txt",
        "disposable/domains_sha1.txt",
        "disposable-email-domains/allowlist.conf",
        "disposable-email-domains/disposable_email_blocklist.conf",
        "groundcat/allowlist.txt",
        "groundcat/domains.json",
        "groundcat/domains.txt",
        "ivolo/index.json",
        "ivolo/wildcard.json",
        "mailchecker/list.txt",
        "rspamd-maps/disposable.txt",
        "rspamd-maps/dmarc_whitelist.inc",
        "rspamd-maps/free.txt",
        "rspamd-maps/spf_dkim_whitelist.inc",
    ] {
        let Read { entries, problems, .. } = read_file(&data, name);
        assert!(entries.len() > 100.max(problems.len() * 200), "{name}: {problems:?}");
    }
    let [json, text] =
        ["groundcat/domains.json", "groundcat/domains.txt"].map(|name| read_file(&data, name));
    assert_eq!(json.texts(), text.texts());
}

#[test]
fn spamassassin_rules_block_and_allow_nobody() {
    let Some(data) = data() else { return };
    for name in ["spamassassin/20_freemail_domains.cf", "spamassassin/60_welcomelist_auth.cf"] {
        read_file(&data, name).assert_clean(&[]);
    }
}

#[test]
fn the_hashed_list_blocks_what_its_text_does() {
    let Some(data) = data() else { return };
    let hashed = fs::read_to_string(data.join("disposable/domains_sha1.txt")).unwrap();
    let hashes: HashSet<_> = hashed.lines().collect();
    let text = read_file(&data, "disposable/domains.txt");
    let is_in_both = |domain: &&str| {
        hashes.contains(&*Key::domain(domain).unwrap().digest(HashKind::Sha1).to_string())
    };
    let domains: Vec<_> = text.texts().into_iter().filter(is_in_both).collect();
    assert!(domains.len() > text.entries.len() * 9 / 10);

    let senders: Vec<_> = domains.iter().step_by(40).map(|d| format!("a@{d} a@sub.{d}")).collect();
    let folder = Folder::with(&[("hashed", &hashed)]);
    let out = folder.run(&format!("check --list hashed {} a@example.org", senders.join(" "))).out;
    let passed: Vec<_> = out.lines().filter(|line| !line.starts_with("block")).collect();
    assert_eq!((passed, out.lines().count()), (vec!["pass\ta@example.org"], 2 * senders.len() + 1));
}
