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
        ("192.0.2.0/24\n192.0.2.10-192.0.2.40", "", "block:2 covered block:1"),
        ("192.0.2.7\n::ffff:192.0.2.7", "", "block:2 duplicate block:1"),
        ("2001:db8::/32", "2001:db8::/32", "block:1 overridden allow:1"),
        ("client:x.test\nclient:a.x.test", "", "block:2 covered block:1"),
        ("helo:*.pool.*.test", "helo:/pool/", "block:1 overridden allow:1"),
        ("link:x.test\nlink:a@x.test", "", "block:2 covered block:1"),
        ("subject:\"zq offer\"\nsubject:\"big zq offer\"", "", "block:2 covered block:1"),
        ("subject:\"zq offer\"\nsubject:\"ZQ Offer\"", "", "block:2 covered block:1"),
        ("name:\"Jane Doe\"", "name:\"jane doe\"", "block:1 overridden allow:1"),
        ("header:/^X-Zq:/", "header:/^X-Zq:/", "block:1 overridden allow:1"),
        ("header:/./ DUNNO\nheader:/^X-Zq:/ REJECT", "", "block:2 overridden block:1"),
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
        "x.test\na@ok.x.test\nb@x.test DISCARD\nc@y.test REJECT\nc@y.test\nz.test\nhelo:bad.test";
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

#[test]
fn fields_are_compared_apart_and_networks_that_only_touch_are_no_findings() {
    let block = "\
x.test\nlink:x.test\nhelo:x.test\nclient:x.test\nlink:192.0.2.0/25
192.0.2.0/25\n192.0.2.128/25\n192.0.2.100-192.0.2.200\n10.0.0.0/8\n127.0.0.0/8\n224.0.0.0/3
198.51.100.0/24\n198.51.100.0/25 OK\n198.51.100.7
subject:/./ DUNNO\nsubject:/^$/ REJECT\n/^zq/ REJECT\nclient:/\\./ DUNNO\nclient:/^unknown$/ REJECT
header:/./ WARN\nheader:/^X-Zq:/ REJECT
name:\"Zq Doe\"\nname:/^zq/";
    for block in [block, "subject:\"zq offer\"\nsubject:/^zq offer$/ OK"] {
        assert_eq!(findings(&Folder::with(&[("block", block)]), "block"), [""; 0]);
    }
}

#[test]
fn an_allow_that_undoes_a_block_of_an_earlier_table_is_found() {
    for (first, second) in [
        ("x.test REJECT", "friend@x.test OK"),
        ("x.test REJECT", r"/^(friend|boss)\d*@x\.test$/ OK"),
        ("198.51.100.0/24 554 no", "198.51.100.7 OK"),
    ] {
        let folder = Folder::with(&[("one", first), ("two", second)]);
        assert_eq!(findings(&folder, "one two"), ["two:1 doubtful one:1"], "{second}");
        assert_eq!(findings(&folder, "two one"), [""; 0], "{second}");
        assert_eq!(findings(&folder, "one --allow two"), [""; 0], "{second}");
    }
}

#[test]
fn a_client_allow_that_is_no_exception_is_taken_for_a_trusted_network() {
    let table = "10.0.0.0/8 OK\n203.0.113.0/24 OK\n198.51.100.7 OK\n198.51.100.0/24 REJECT\n";
    let folder = Folder::with(&[
        ("client_access", table),
        ("postscreen_access.cidr", table),
        ("senders", "x.test"),
        ("partners", "203.0.113.0/24"),
        ("clients", "198.51.100.0/24"),
        ("exempt.toml", "exempt.networks = ['10.0.0.0/8', '203.0.113.0/24']"),
    ]);
    let expected = ["client_access:1 doubtful", "client_access:2 doubtful"];
    assert_eq!(findings(&folder, "client_access"), expected);
    assert!(folder.run("lint client_access").out.contains("[exempt]"));
    assert_eq!(findings(&folder, "client_access --config exempt.toml"), [""; 0]);
    assert_eq!(findings(&folder, "postscreen_access.cidr"), [""; 0]);
    assert_eq!(findings(&folder, "senders --allow partners"), ["partners:1 doubtful"]);
    assert_eq!(findings(&folder, "senders clients --allow partners"), [""; 0]);
}

#[test]
fn a_comment_acknowledges_what_comparing_finds() {
    let lines =
        ["x.test", "a@x.test", "y.test", "10.0.0.0/8 OK", "helo:/./ DUNNO", "helo:/^zq/ REJECT"];
    let folder = Folder::with(&[
        ("block", &lines.join("\n")),
        ("each", &lines.map(|line| format!("{line} # lint: ok\n")).concat()),
        ("whole", &format!("# lint: ok file\n{}", lines.join("\n"))),
        ("allow", "y.test"),
    ]);
    assert_eq!(findings(&folder, "block --allow allow").len(), 4);
    assert_eq!(findings(&folder, "each --allow allow"), [""; 0]);
    assert_eq!(findings(&folder, "whole --allow allow"), [""; 0]);
}

#[test]
fn regexes_that_seem_to_be_for_another_field_are_doubtful() {
    let of = |lines: &str, flags: &str| {
        findings(&Folder::with(&[("list", lines)]), &format!("list {flags}"))
    };
    let hosts = "/^dsl[0-9]/\n/dynamic-pool/\n/^pest@/";
    assert_eq!(of(hosts, ""), ["list:1 doubtful"]);
    assert_eq!(of(hosts, "--field header"), ["list:1 doubtful"]);
    for (lines, flags) in [
        (hosts, "--field client"),
        (hosts, "--field sender"),
        ("/\\.bad\\.test$/\n/\\.worse\\.test$/", ""),
        ("if /^Received:/\n/dsl[0-9]/\n/dynamic-pool/\nendif", "--field header"),
    ] {
        assert_eq!(of(lines, flags), [""; 0], "{lines} {flags}");
    }
}

#[test]
fn a_file_whose_lines_are_all_ignored_is_doubtful_and_an_empty_list_is_not() {
    for (text, is_doubtful) in [
        ("# rules\nscore FOO 5\nrequired_score 5\n", true),
        ("# rules\n127.0.0.1 localhost\n::1 localhost\n", true),
        ("# lint: ok file\nscore FOO 5\n", false),
        ("score FOO 5\nblacklist_from a@spam.test\n", false),
        ("", false),
        ("# none yet\n\n", false),
        ("[]", false),
        ("email\n", false),
        ("email,note\n", false),
        ("email,enabled\na@spam.test,0\n", false),
    ] {
        let folder = Folder::with(&[("dir/one", text), ("dir/other", "b@spam.test")]);
        let expected = if is_doubtful { &["dir/one:2 doubtful"][..] } else { &[] };
        for lists in ["dir/one", "dir"] {
            assert_eq!(findings(&folder, lists), expected, "{text}");
        }
    }
}
