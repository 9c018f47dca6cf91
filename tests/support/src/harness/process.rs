//! A child process whose output can be read while it runs.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};

use super::wait_until;

/// Dropping it kills it, and shows its output if the test is failing.
pub struct Process {
    child: Child,
    name: String,
    stdout: File,
    stderr: File,
}

/// The exit code and output of a process that has ended.
#[derive(Debug)]
pub struct Exited {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command for the real binary, with none of the test's environment. It sends no multicast, even if
/// it listens on every address.
pub fn motemq(args: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(args).env_clear().env("MOTEMQ_SERVER_ANNOUNCE", "false");
    command
}

/// Runs `motemq` to its end.
#[track_caller]
pub fn run(args: &[&str]) -> Exited {
    Process::spawn(motemq(args)).wait()
}

pub fn example(name: &str, args: &[&str]) -> Command {
    let path = binary().with_file_name("examples").join(name);
    assert!(path.exists(), "{name} is not built; use tests/run, or cargo build --examples");
    let mut command = Command::new(path);
    command.args(args);
    command
}

/// The path of the `motemq` binary. Cargo sets the variable when it runs a test. A test that is run
/// directly finds the binary above its own `deps` folder.
fn binary() -> PathBuf {
    let above_deps = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("motemq");
    std::env::var_os("CARGO_BIN_EXE_motemq").map_or_else(above_deps, PathBuf::from)
}

impl Process {
    pub fn spawn(command: impl std::borrow::BorrowMut<Command>) -> Self {
        Self::spawn_with_input(command, b"")
    }

    pub fn spawn_with_input(
        mut command: impl std::borrow::BorrowMut<Command>,
        input: &[u8],
    ) -> Self {
        let command = command.borrow_mut();
        // Output goes to files, since a pipe that nobody reads would block the child.
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(input).unwrap();
        stdin.rewind().unwrap();
        command
            .stdin(stdin)
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let name = format!("{command:?}");
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        Self { child, name, stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) {
        self.wait_for(text, Self::stdout);
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.wait_for(text, Self::stderr);
    }

    pub fn signal(&mut self, signal: Signal) {
        // The id of a process that has been reaped may already belong to another.
        assert!(self.status().is_none(), "{} has ended", self.name);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> Exited {
        wait_until(&format!("{} to end", self.name), || self.status().is_some());
        let code = self.status().and_then(|status| status.code());
        Exited { code, stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str, output: fn(&Self) -> String) {
        wait_until(&format!("{text:?} from {}", self.name), || {
            let ended = self.status().is_some();
            let found = output(self).contains(text);
            assert!(
                found || !ended,
                "{} ended without saying {text:?}: {}",
                self.name,
                self.stderr()
            );
            found
        });
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let tail = |text: String| {
                text[text.floor_char_boundary(text.len().saturating_sub(3000))..].to_owned()
            };
            eprintln!("--- {}\n{}{}", self.name, tail(self.stdout()), tail(self.stderr()));
        }
    }
}

impl Exited {
    /// Checks that it succeeded, and returns its standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Checks that it failed with one line, which holds each of `parts`.
    #[track_caller]
    pub fn failure(self, parts: &[&str]) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(1), 1), "{self:#?}");
        super::assert_has(&self.stderr, parts);
    }
}

fn read(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
