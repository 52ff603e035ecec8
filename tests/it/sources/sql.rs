//! The recipes of `docs/feeds.md`, against Debian's MariaDB, PostgreSQL and OpenLDAP. The tables have
//! those columns of each program's own that the recipes use, with the same types.

use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;

use super::*;
use crate::mta::sandbox::{execute, execute_with, isolated, sh, start, write};
use crate::support::manual::snippet;
use crate::support::{BLOOMGATE, run};

const SETTINGS: &str = "/etc/bloomgate/bloomgate.toml";
const TRACE: &str = "/run/trace";

const AMAVIS: &str = "
    CREATE TABLE users (id integer PRIMARY KEY, priority integer DEFAULT 7, email BYTES NOT NULL UNIQUE);
    CREATE TABLE mailaddr (id integer PRIMARY KEY, priority integer DEFAULT 7, email BYTES NOT NULL UNIQUE);
    CREATE TABLE wblist (rid integer, sid integer, wb varchar(10) NOT NULL, PRIMARY KEY (rid, sid));
    INSERT INTO users (id, email) VALUES (1, 'ann@own.test'), (2, '@own.test'), (3, '@.');
    INSERT INTO mailaddr (id, email) VALUES (1, 'jörg@spam.test'), (2, '@.bulk.test'),
        (3, 'friend@bulk.test'), (4, 'worst@spam.test'), (5, 'scored@spam.test');
    INSERT INTO wblist VALUES (1, 1, 'B'), (2, 2, 'N'), (1, 3, 'W'), (3, 4, 'B'), (1, 5, '2.5');";
const USERPREF: &str = "
    CREATE TABLE userpref (username varchar(100), preference varchar(50), value varchar(255));
    INSERT INTO userpref VALUES ('ann@own.test', 'blacklist_from', 'jörg@spam.test'),
        ('%own.test', 'blocklist_from', '*@bulk.test'), ('ann@own.test', 'required_score', '5'),
        ('ann@own.test', 'welcomelist_from', 'friend@bulk.test'),
        ('$GLOBAL', 'blacklist_from', 'worst@spam.test');";
const MAILCOW: &str = "
    CREATE TABLE filterconf (object varchar(255), `option` varchar(50), value varchar(100));
    CREATE TABLE alias (address varchar(255) UNIQUE, goto text, active tinyint(1) DEFAULT 1);
    CREATE TABLE alias_domain (alias_domain varchar(255), target_domain varchar(255), active tinyint(1));
    CREATE TABLE spamalias (address varchar(255), goto text, validity int, permanent tinyint(1));
    INSERT INTO filterconf VALUES ('ann@own.test', 'blacklist_from', 'jörg@spam.test'),
        ('own.test', 'blacklist_from', '*@bulk.test'), ('ann@own.test', 'highspamlevel', '9'),
        ('ann@own.test', 'whitelist_from', 'friend@bulk.test'),
        ('own.test', 'blacklist_from', 'worst@spam.test');
    INSERT INTO alias VALUES ('ann@own.test', 'ann@own.test', 1), ('shop@own.test', 'ann@own.test', 2),
        ('old@own.test', 'ann@own.test', 0), ('team@own.test', 'ann@own.test,bob@own.test', 1);
    INSERT INTO alias_domain VALUES ('other.test', 'own.test', 1);
    INSERT INTO spamalias VALUES ('tmp@own.test', 'ann@own.test', 0, 1), ('gone@own.test', 'ann@own.test', 1, 0);";

/// What the rows of each program say: a sender, a recipient, and whether that is blocked.
const VERDICTS: [(&str, &str, bool); 7] = [
    ("jörg@spam.test", "ann@own.test", true),
    ("jörg@spam.test", "bob@own.test", false),
    ("news@bulk.test", "bob@own.test", true),
    ("friend@bulk.test", "ann@own.test", false),
    ("friend@bulk.test", "bob@own.test", true),
    ("worst@spam.test", "bob@own.test", true),
    ("scored@spam.test", "ann@own.test", false),
];

/// The daemon as the shipped unit runs it: as its user, with no locale, and with nothing writable
/// but its state. Its system calls are noted, and compared with the unit's rules at the end.
struct Service(Daemon);

impl Service {
    fn start(settings: &str) -> Self {
        sh("id bloomgate || useradd --system --home-dir /var/lib/bloomgate bloomgate
            rm -rf /var/lib/bloomgate
            install -d -o bloomgate /var/lib/bloomgate
            mkdir -p /etc/bloomgate");
        fs::copy(BLOOMGATE, "/usr/bin/bloomgate").unwrap();
        write(SETTINGS, settings);
        let script = format!(
            "mount --bind /var/lib/bloomgate /var/lib/bloomgate
            for folder in / /etc /usr /var /run; do mount -o remount,bind,ro $folder; done
            for folder in /tmp /home /root; do mount -t tmpfs none $folder; done
            exec env -i PATH=/usr/sbin:/usr/bin HOME=/var/lib/bloomgate USER=bloomgate \
                setpriv --reuid bloomgate --regid bloomgate --init-groups --no-new-privs \
                strace -f -o /dev/stdout bloomgate serve --config {SETTINGS} --policy inet:127.0.0.1:0"
        );
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &script]).stdout(fs::File::create(TRACE).unwrap());
        std::os::unix::fs::chown(TRACE, execute("id -u bloomgate").trim().parse().ok(), None)
            .unwrap();
        let daemon = Site::new("", &[]).spawn(command).ready();
        let status = execute("bloomgate status --json");
        let status: Status = serde_json::from_str(&status).unwrap();
        for list in status.lists {
            assert_eq!((list.state, list.skipped.count()), (ListState::Current, 0), "{list:?}");
        }
        Self(daemon)
    }

    fn assert_verdicts(&self, verdicts: &[(&str, &str, bool)]) {
        for &(sender, recipient, is_blocked) in verdicts {
            let mut explain = Command::new("bloomgate");
            let ran = run(explain.args(["explain", sender, "--recipient", recipient]), "");
            assert_eq!(ran.status, is_blocked as i32, "{sender} to {recipient}: {ran:?}");
        }
    }

    /// After a change that lifts Ann's block.
    fn assert_follows_and_fits_the_unit(mut self) {
        execute("bloomgate reload");
        self.assert_verdicts(&[("jörg@spam.test", "ann@own.test", false)]);
        let children = format!("/proc/{0}/task/{0}/children", self.0.pid());
        sh(&format!("kill {}", fs::read_to_string(children).unwrap()));
        assert!(self.0.wait().success());
        assert_fits_the_unit(&String::from_utf8_lossy(&fs::read(TRACE).unwrap()));
    }
}

/// The system calls that a word of `SystemCallFilter=` stands for.
fn calls_in(word: &str) -> BTreeSet<String> {
    if !word.starts_with('@') {
        return [word.into()].into();
    }
    let listed = execute(&format!("systemd-analyze syscall-filter {word}"));
    listed
        .lines()
        .skip(1)
        .map(str::trim)
        .filter(|it| !it.starts_with('#'))
        .flat_map(calls_in)
        .collect()
}

fn assert_fits_the_unit(trace: &str) {
    let unit = include_str!("../../../systemd/bloomgate.service");
    let values = |key: &'static str| unit.lines().filter_map(move |line| line.strip_prefix(key));
    let mut allowed = BTreeSet::new();
    for value in values("SystemCallFilter=") {
        let calls = value.trim_start_matches('~').split(' ').flat_map(calls_in).collect();
        allowed = if value.starts_with('~') { &allowed - &calls } else { &allowed | &calls };
    }
    let found = |regex: &str| -> BTreeSet<String> {
        Regex::new(regex).unwrap().captures_iter(trace).map(|it| it[1].to_owned()).collect()
    };
    let made = found(r"(?m)^\d+ +(\w+)\(");
    assert!(made.contains("memfd_create") && made.contains("connect"));
    assert_eq!(&made - &allowed, BTreeSet::new());
    // The C library asks for the host's addresses by netlink, and goes on if it may not.
    let families =
        values("RestrictAddressFamilies=").flat_map(|it| it.split(' ')).chain(["AF_NETLINK"]);
    assert_eq!(&found(r" socket\((\w+)") - &families.map(Into::into).collect(), BTreeSet::new());
    assert_eq!(
        found(r"(mmap\(.*PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC|CLONE_NEW)"),
        BTreeSet::new()
    );
}

#[test]
#[ignore = "needs MariaDB, strace, systemd and root"]
fn the_recipes_for_mariadb_work() {
    isolated(&[], || {
        execute("install -d -o mysql /run/mysqld");
        start("mariadbd --user=mysql --port=13306 --innodb-log-file-size=4M", 13306);
        let sql = |line: &str, text: &str| {
            execute_with(format!("mariadb --default-character-set=utf8mb4 {line}").trim(), text)
        };
        let amavis = AMAVIS.replace("BYTES", "varbinary(255)");
        for (database, tables) in
            [("amavisd", &*amavis), ("spamassassin", USERPREF), ("mailcow", MAILCOW)]
        {
            sql("", &format!("CREATE DATABASE {database}; USE {database}; {tables}"));
        }

        sql("", &snippet("feeds", "unix_socket"));
        let service = Service::start(&snippet("feeds", r#"utf8mb4", "amavisd""#));
        service.assert_verdicts(&VERDICTS);
        sql("amavisd", "DELETE FROM wblist WHERE sid = 1");
        service.assert_follows_and_fits_the_unit();

        sql("", &snippet("feeds", "ON spamassassin.userpref"));
        let service = Service::start(&snippet("feeds", r#"utf8mb4", "spamassassin""#));
        service.assert_verdicts(&VERDICTS);
        sql("spamassassin", "DELETE FROM userpref WHERE value LIKE 'j%'");
        service.assert_follows_and_fits_the_unit();

        sql("", &snippet("feeds", "ON mailcow.filterconf"));
        write("/etc/bloomgate/mailcow.cnf", &snippet("feeds", "[client]"));
        let service = Service::start(&snippet("feeds", "FROM filterconf"));
        service.assert_verdicts(&VERDICTS);
        let to = |recipient, is_blocked| ("jörg@spam.test", recipient, is_blocked);
        service.assert_verdicts(
            &["shop@own.test", "shop@other.test", "tmp@own.test"].map(|it| to(it, true)),
        );
        service.assert_verdicts(
            &["old@own.test", "team@own.test", "gone@own.test"].map(|it| to(it, false)),
        );
        sql("mailcow", "DELETE FROM filterconf WHERE value LIKE 'j%'");
        service.assert_follows_and_fits_the_unit();
    });
}

#[test]
#[ignore = "needs PostgreSQL, strace, systemd and root"]
fn the_recipes_for_postgresql_work() {
    isolated(&[], || {
        sh("install -d -o postgres /run/postgresql
            pg_ctlcluster $(ls /etc/postgresql) main start >/dev/null 2>&1");
        let sql = |database: &str, text: &str| {
            execute_with(
                &format!("runuser -u postgres -- psql -v ON_ERROR_STOP=1 {database}"),
                text,
            )
        };
        for (database, tables) in
            [("amavisd", &*AMAVIS.replace("BYTES", "bytea")), ("spamassassin", USERPREF)]
        {
            sql(
                "postgres",
                &format!("CREATE DATABASE {database} ENCODING 'UTF8' TEMPLATE template0"),
            );
            sql(database, tables);
        }

        sql("amavisd", &snippet("feeds", "CREATE ROLE"));
        let service = Service::start(&snippet("feeds", "convert_from"));
        service.assert_verdicts(&VERDICTS);
        // One address that is not UTF-8 must not stop the updates.
        sql("amavisd", r"UPDATE mailaddr SET email = 'j\366rg@spam.test' WHERE id = 1");
        service.assert_follows_and_fits_the_unit();

        sql("spamassassin", &snippet("feeds", "ON userpref"));
        let service = Service::start(&snippet("feeds", r#""--csv", "spamassassin""#));
        service.assert_verdicts(&VERDICTS);
        sql("spamassassin", "DELETE FROM userpref WHERE value LIKE 'j%'");
        service.assert_follows_and_fits_the_unit();
    });
}

#[test]
#[ignore = "needs OpenLDAP, strace, systemd and root"]
fn the_recipe_for_ldap_works() {
    isolated(&[], || {
        let schemas = ["core", "cosine", "inetorgperson"]
            .map(|it| format!("include /etc/ldap/schema/{it}.schema\n"));
        let database = "moduleload back_mdb\ndatabase mdb\nsuffix ou=partners,dc=example,dc=org\ndirectory /run\n";
        write("/run/slapd.conf", &(schemas.concat() + database));
        let entries = "dn: ou=partners,dc=example,dc=org\nobjectClass: organizationalUnit\n\n\
            dn: cn=Bo,ou=partners,dc=example,dc=org\nobjectClass: inetOrgPerson\nsn: Bo\nmail: bo@bulk.test\n";
        execute_with("slapadd -f /run/slapd.conf", entries);
        start("slapd -d 0 -f /run/slapd.conf -h ldap://127.0.0.1", 389);

        write("/etc/block.txt", "bulk.test\n");
        let service = Service::start(
            &(snippet("feeds", "ldapsearch") + "[[list]]\nsource = '/etc/block.txt'"),
        );
        service.assert_verdicts(&[
            ("bo@bulk.test", "a@own.test", false),
            ("x@bulk.test", "a@own.test", true),
        ]);
        service.assert_follows_and_fits_the_unit();
    });
}
