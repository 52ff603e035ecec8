//! What the rows share: the binary, the sizes, and the generated files.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::command::{Timed, Usage};
use crate::lists::{List, Queries, Query, Shape};
use crate::load::{self, Load, Sample};
use crate::protocol::{Protocol, Socket, Transport, ZONE};
use crate::server::Server;
use crate::support::resolver;

pub const THOUSAND: u64 = 1_000;
pub const MILLION: u64 = 1_000_000;
pub const GIBIBYTE: f64 = (1 << 30) as f64;

pub struct Bench {
    pub binary: PathBuf,
    pub scale: f64,
    /// Generated lists and indexes that several rows use. They are kept from run to run.
    pub data: PathBuf,
    /// A row's own files, which are deleted after it.
    pub scratch: PathBuf,
    pub real_lists: Vec<PathBuf>,
    pub real_mail: Option<PathBuf>,
}

impl Bench {
    /// Applies `--scale` to a number, but takes none below a thousand.
    pub fn scaled(&self, number: u64) -> u64 {
        ((number as f64 * self.scale) as u64).max(number.min(THOUSAND))
    }

    pub fn list(&self, shape: Shape, entries: u64) -> List {
        List { shape, first: 0, entries: self.scaled(entries) }
    }

    pub fn mailboxes(&self, entries: u64) -> List {
        self.list(Shape::Mailboxes, entries)
    }

    /// A second, or less in a smoke run.
    pub fn round_time(&self) -> Duration {
        Duration::from_secs_f64(self.scale.clamp(0.1, 1.0))
    }

    /// The length of one server's turn in a comparison. Many short turns even out the noise.
    pub fn turn_time(&self) -> Duration {
        self.round_time() / 4
    }

    /// A new folder in `scratch`. All may read it, since peers give up root.
    pub fn folder(&self) -> Result<TempDir> {
        let open = fs::Permissions::from_mode(0o755);
        Ok(tempfile::Builder::new().permissions(open).tempdir_in(&self.scratch)?)
    }

    /// A command whose output goes to [`Self::output`].
    pub fn program(&self, name: impl AsRef<std::ffi::OsStr>) -> Timed {
        Timed::new(name, self.output())
    }

    pub fn bloomgate(&self, command: &str) -> Timed {
        self.program(&self.binary).ours().arg(command)
    }

    pub fn output(&self) -> PathBuf {
        self.scratch.join("output")
    }

    /// The list as text, in the page cache.
    pub fn text(&self, list: List) -> Result<PathBuf> {
        self.text_with(list, "txt", "")
    }

    pub fn text_with(&self, list: List, extension: &str, after_each: &str) -> Result<PathBuf> {
        let path = self.data.join(list.name()).with_extension(extension);
        generate(path, list.numbers(), |i, line| {
            list.shape.push_entry(i, line);
            line.push_str(after_each);
        })
    }

    /// A file with a question for `check` in each line.
    pub fn questions(&self, queries: Queries, lines: u64) -> Result<PathBuf> {
        let name = format!("{}-asked-{}-{lines}", queries.list.name(), queries.percent_listed);
        let mut query = Query::default();
        generate(self.data.join(name), 0..lines, |n, line| {
            queries.fill(n, &mut query);
            queries.list.shape.field().push_question(&query.value, line);
        })
    }

    /// One text in `scratch` with the entries of all these lists.
    pub fn joined(&self, lists: &[List]) -> Result<PathBuf> {
        let entries: u64 = lists.iter().map(|list| list.entries).sum();
        let mut numbers = lists.iter().flat_map(|list| list.numbers().map(|i| (list.shape, i)));
        generate(self.scratch.join(format!("joined-{entries}.txt")), 0..entries, |_, line| {
            let (shape, i) = numbers.next().expect("they were counted");
            shape.push_entry(i, line);
        })
    }

    /// The list, compiled by the binary under test, in the page cache.
    pub fn index(&self, list: List) -> Result<PathBuf> {
        self.index_with(list, "bloom")
    }

    pub fn index_with(&self, list: List, filter: &str) -> Result<PathBuf> {
        let path = self.index_path(list, filter);
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        if modified(&path) < modified(&self.binary) {
            self.compile(list, filter)?;
        }
        warm(path)
    }

    pub fn index_path(&self, list: List, filter: &str) -> PathBuf {
        self.data.join(list.name()).with_extension(filter)
    }

    pub fn compile(&self, list: List, filter: &str) -> Result<Usage> {
        let (text, index) = (self.text(list)?, self.index_path(list, filter));
        _ = fs::remove_file(&index);
        let compile = self.bloomgate("compile").arg(text).flag("-o", index);
        compile.flag("--filter", filter).run()?.finished()
    }

    /// Pipes questions through `check`, and fails if a verdict is wrong.
    pub fn check(&self, check: Timed, queries: Queries, lines: u64) -> Result<Usage> {
        let usage =
            check.search().piped_from(&self.questions(queries, lines)?).run()?.finished()?;
        let mut output = BufReader::new(File::open(self.output())?);
        let (mut query, mut line, mut question) = (Query::default(), String::new(), String::new());
        for n in 0..lines {
            queries.fill(n, &mut query);
            question.clear();
            queries.list.shape.field().push_question(&query.value, &mut question);
            line.clear();
            output.read_line(&mut line)?;
            let verdict = if query.is_listed { "block" } else { "pass" };
            let is_right = line.trim_end().split('\t').take(2).eq([verdict, &question]);
            ensure!(is_right, "wrong verdict: {} should {verdict}, not {line:?}", query.value);
        }
        Ok(usage)
    }

    pub fn check_command(&self, list: &Path) -> Timed {
        self.bloomgate("check").flag("--state", self.scratch.join("state")).flag("--list", list)
    }

    pub fn daemon(&self, lists: &[PathBuf], protocols: &[Protocol]) -> Daemon<'_> {
        let (lists, protocols) = (lists.to_vec(), protocols.to_vec());
        Daemon {
            bench: self,
            lists,
            protocols,
            transport: Transport::Inet,
            state: None,
            fleet: None,
            settings: None,
            resolver: None,
        }
    }

    /// A daemon on the list that `load` asks about.
    pub fn serve(&self, load: Load) -> Result<Server> {
        self.daemon(&[self.index(load.queries.list)?], &[load.protocol]).serve(load)
    }

    /// Keeps the server busy until it has given this many answers or more, and tells how many.
    pub fn ask_at_least(&self, server: &Server, load: Load, answers: u64) -> Result<f64> {
        let mut asked = 0.0;
        while asked < self.scaled(answers) as f64 {
            asked += load.run_for(server, self.round_time())?.answers;
        }
        Ok(asked)
    }

    /// Runs the loads in turns, and gives each one's median. A first short round does not count.
    pub fn compare<const N: usize>(&self, runs: [(&Server, Load); N]) -> Result<[Sample; N]> {
        let time = self.turn_time();
        load::alternate(&runs, 1, |(server, load)| load.run_for(server, time / 3))?;
        let rounds =
            load::alternate(&runs, load::ROUNDS, |(server, load)| load.run_for(server, time));
        Ok(rounds?.map(load::median))
    }
}

/// How to start `bloomgate serve`. Its log goes to a file.
pub struct Daemon<'a> {
    bench: &'a Bench,
    lists: Vec<PathBuf>,
    protocols: Vec<Protocol>,
    transport: Transport,
    state: Option<PathBuf>,
    fleet: Option<String>,
    settings: Option<String>,
    resolver: Option<SocketAddr>,
}

impl Daemon<'_> {
    pub fn over(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    pub fn state(self, folder: &Path) -> Self {
        Self { state: Some(folder.into()), ..self }
    }

    pub fn fleet(self, url: &str) -> Self {
        Self { fleet: Some(url.into()), ..self }
    }

    /// Gives the daemon a settings file with this text. For DNS, it must name the zone.
    pub fn settings(self, toml: impl Into<String>) -> Self {
        Self { settings: Some(toml.into()), ..self }
    }

    /// Gives the daemon this DNS server in place of one that knows no name.
    pub fn resolver(self, address: SocketAddr) -> Self {
        Self { resolver: Some(address), ..self }
    }

    /// Starts the daemon, and waits until it answers.
    pub fn serve(&self, load: Load) -> Result<Server> {
        load.wait_for(self.start()?)
    }

    /// Starts the daemon, without waiting for it.
    pub fn start(&self) -> Result<Server> {
        let home = self.bench.folder()?;
        let mut command = Command::new(&self.bench.binary);
        command.args(["serve", "--state"]).arg(self.state.as_deref().unwrap_or(home.path()));
        for list in &self.lists {
            command.arg("--list").arg(list);
        }
        let mut sockets = Vec::new();
        for &protocol in &self.protocols {
            // The kernel may offer the same free port twice.
            let mut offers =
                std::iter::repeat_with(|| Socket::free(self.transport, home.path(), protocol));
            let is_new = |it: &Socket| !sockets.iter().any(|(_, taken)| taken == it);
            let socket = offers.find(is_new).expect("the offers never end");
            command.arg(format!("--{}={socket}", protocol.flag()));
            let needs_zone = protocol == Protocol::Dns && self.settings.is_none();
            command.args(needs_zone.then(|| format!("--zone={ZONE}")));
            sockets.push((protocol, socket));
        }
        command.args(self.fleet.iter().map(|url| format!("--fleet={url}")));
        if let Some(settings) = &self.settings {
            let file = home.path().join("bloomgate.toml");
            fs::write(&file, settings)?;
            command.arg("--config").arg(file);
        }
        command.envs(self.resolver.map(|address| (resolver::VARIABLE, address.to_string())));
        resolver::keep_on_loopback(&mut command).env("no_proxy", "127.0.0.1");
        Server::spawn("bloomgate", &mut command, sockets, home)
    }
}

/// Writes a line for each number, unless the file exists, and leaves it in the page cache.
pub fn generate(
    path: PathBuf,
    numbers: Range<u64>,
    mut push_line: impl FnMut(u64, &mut String),
) -> Result<PathBuf> {
    if path.exists() {
        return warm(path);
    }
    write_whole(&path, |out| {
        let mut line = String::new();
        numbers.into_iter().try_for_each(|number| {
            line.clear();
            push_line(number, &mut line);
            line.push('\n');
            out.write_all(line.as_bytes())
        })
    })?;
    Ok(path)
}

/// Writes and syncs a file, so that the disk is quiet again before anything is timed.
pub fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    let draft = path.with_extension("draft");
    let mut out = BufWriter::with_capacity(1 << 20, File::create(&draft)?);
    write(&mut out).with_context(|| format!("cannot write {}", path.display()))?;
    out.into_inner()?.sync_all()?;
    Ok(fs::rename(draft, path)?)
}

/// Reads the file into the page cache.
pub fn warm(path: PathBuf) -> Result<PathBuf> {
    io::copy(&mut BufReader::with_capacity(1 << 20, File::open(&path)?), &mut io::sink())?;
    Ok(path)
}

pub fn empty_folder(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path)?;
    }
    Ok(fs::create_dir_all(path)?)
}

/// Makes `link` a symbolic link to `at`, in one step.
pub fn point(link: &Path, at: &Path) -> Result<()> {
    let draft = link.with_extension("draft");
    symlink(at, &draft)?;
    Ok(fs::rename(draft, link)?)
}
