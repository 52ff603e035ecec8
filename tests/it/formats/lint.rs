//! `bloomgate lint`

use serde_json::Value;

use super::Folder;

/// Each finding as `file:line kind`, with the place of the entry that it clashes with.
fn findings(folder: &Folder, arguments: &str) -> Vec<String> {
    let ran = folder.run(&format!("lint --json {arguments}"));
    let report: Value = serde_json::from_str(&ran.out).expect(&ran.err);
    let place = |line: &Value| format!("{}:{}", line["file"].as_str().unwrap(), line["line"]);
    let describe = |finding: &Value| {
        assert!(finding["cause"] != "" && finding["fix"] != "");
        let other = finding.get("other").map(|other| format!(" {}", place(other)));
        format!(
            "{} {}{}",
            place(finding),
            finding["kind"].as_str().unwrap(),
            other.unwrap_or_default()
        )
    };
    let findings: Vec<_> = report["findings"].as_array().unwrap().iter().map(describe).collect();
    assert_eq!(ran.status, i32::from(!findings.is_empty()), "{}", ran.err);
    findings
}

#[test]
fn the_starter_lists_are_clean() {
    let (block, allow) =
        (include_str!("../../../lists/block.txt"), include_str!("../../../lists/allow.txt"));
    let folder = Folder::with(&[("block", block), ("allow", allow)]);
    assert_eq!(findings(&folder, "block --allow allow"), [""; 0]);
}

#[test]
fn a_finding_names_file_line_cause_and_fix() {
    let folder = Folder::with(&[("block", "a@x.test\nspam\nA@X.test # again\n")]);
    let ran = folder.run("lint block");
    let expected = "\
block:2: `spam`: unreadable: a lone word is not an entry; write word@ for a user or .word for a top-level domain
block:3: `a@x.test`: duplicate: an earlier line says the same; remove this one
    see block:1: `a@x.test`
list block: 1 entry
found: 1 unreadable, 1 duplicate
";
    assert_eq!((ran.status, &*ran.out), (1, expected));
}

#[test]
fn entries_that_never_decide_are_found() {
    for (block, allow, expected) in [
        ("a@x.test", "a@x.test", "block:1 overridden allow:1"),
        ("a@x.test REJECT\na@x.test OK", "", "block:1 overridden block:2"),
        ("x.test DISCARD\nx.test REJECT", "", "block:2 overridden block:1"),
        ("x.test DUNNO\nx.test", "", "block:2 overridden block:1"),
        ("x.test REJECT\nx.test DUNNO", "", "block:2 overridden block:1"),
        ("sub.x.test", "/x\\.test$/", "block:1 overridden allow:1"),
        ("offer*@x.test", "x.test", "block:1 overridden allow:1"),
        ("/^offer/", "/^offer/", "block:1 overridden allow:1"),
        ("/./ DUNNO\n/^offer/ REJECT", "", "block:2 overridden block:1"),
        (
            "a@x.test recipient=me@y.test",
            "x.test recipient=me@y.test\na@x.test recipient=me@y.test",
            "block:1 overridden allow:2",
        ),
        ("x.test\na@sub.x.test", "", "block:2 covered block:1"),
        ("@x.test\nx.test", "", "block:1 covered block:2"),
        ("a@x.test\na+news@x.test", "", "block:2 covered block:1"),
        ("a@\na@x.test", "", "block:2 covered block:1"),
        ("* helo=h.test\na@x.test helo=h.test", "", "block:2 covered block:1"),
        ("x.test recipient=me@y.test", "/x/ recipient=me@y.test", "block:1 overridden allow:1"),
        ("spammer@example.com\nc261875210bf9202 OK", "", "block:1 overridden block:2"),
        (
            "spammer@example.com",
            "d9c4e5fcae5df5131ec53f86d04a544c4f65f245",
            "block:1 overridden allow:1",
        ),
    ] {
        let folder = Folder::with(&[("block", block), ("allow", allow)]);
        assert_eq!(findings(&folder, "block --allow allow"), [expected], "{block}");
    }
}

#[test]
fn exceptions_and_their_exceptions_are_no_findings() {
    let block =
        "x.test\na@ok.x.test\nb@x.test DISCARD\nc@y.test REJECT\nc@y.test\nz.test\n* helo=bad.test";
    let allow = "ok.x.test\nfriend@x.test\n@z.test\nx.test client=192.0.2.0/24\n/probe/";
    let folder = Folder::with(&[("block", block), ("allow", allow)]);
    assert_eq!(findings(&folder, "block --allow allow"), [""; 0]);
}

#[test]
fn entries_that_block_far_too_much_are_dangerous() {
    for entry in ["*@*", "/./", ".com", "co.uk REJECT", "gmail.com", "own.test"] {
        let config = "protect = ['own.test']\n[[list]]\nsource = 'block'\n";
        let folder = Folder::with(&[("block", entry), ("config.toml", config)]);
        assert_eq!(findings(&folder, "--config config.toml"), ["block:1 dangerous"], "{entry}");
    }
    let folder = Folder::with(&[
        ("block", "a@gmail.com\ngmail.com recipient=me@y.test"),
        ("allow", "yahoo.com"),
    ]);
    assert_eq!(findings(&folder, "block --allow allow"), [""; 0]);
}

#[test]
fn a_glob_that_looks_like_a_domain_is_doubtful() {
    let folder =
        Folder::with(&[("block", "spam*.example\n*@deal*.example\n*casino.example\noffer7*")]);
    assert_eq!(findings(&folder, "block"), ["block:1 doubtful"]);
}

#[test]
fn a_flood_gives_a_summary() {
    let flood: String = (0..3000).map(|number| format!("word{number}\na@x.test\n")).collect();
    let folder = Folder::with(&[("block", &flood)]);
    let out = folder.run("lint block").out;
    assert!(out.lines().count() < 40 && out.starts_with("block:1: `word0`"), "{out}");
    assert!(
        out.contains("and 2990 more") && out.contains("3000 unreadable, 2999 duplicate"),
        "{out}"
    );
    assert_eq!(findings(&folder, "block --all").len(), 5999);
}

#[test]
fn the_whole_set_up_is_checked() {
    let config = "\
[[list]]\nsource = 'block'\nfinal = true
[[list]]\nsource = 'allow'\nkind = 'allow'
[[list]]\nname = 'feed'\nsource = 'https://lists.example/list'\naction = 'tag'\n";
    let folder = Folder::with(&[
        ("block", "x.test"),
        ("allow", "friend@x.test"),
        ("junk", "no list at all"),
        ("good.toml", config),
        ("missing.toml", &format!("[[list]]\nsource = 'gone'\n{config}")),
        ("misspelt.toml", "[[list]]\nsorce = 'block'\n"),
    ]);
    assert_eq!(findings(&folder, "--config good.toml"), ["allow:1 overridden block:1"]);
    assert_eq!(findings(&folder, "junk"), ["junk:0 unreadable", "junk:1 unreadable"]);
    let missing = folder.run("lint --config missing.toml");
    assert!(missing.status == 2 && missing.err.contains("gone") && missing.out.contains("allow:1"));
    let misspelt = folder.run("lint --config misspelt.toml");
    assert!(misspelt.status == 2 && misspelt.err.contains("sorce"), "{}", misspelt.err);
}
