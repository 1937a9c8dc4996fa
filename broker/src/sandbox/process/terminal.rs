//! The command's standard streams and the user's signals.
//!
//! A command never gets the user's terminal, into which it could type. It gets one of its own, and bytes
//! and the window's size are copied between the two.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc as blocking};
use std::thread;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpgrp};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, QueueSelector, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

pub const PASSED_SIGNALS: [Signal; 6] =
    [Signal::INT, Signal::QUIT, Signal::HUP, Signal::TERM, Signal::USR1, Signal::USR2];
const LAST_OUTPUT: Duration = Duration::from_secs(5);

/// What a command is connected to.
pub struct Streams {
    pub stdio: [OwnedFd; 3],
    /// The numbers of signals for it.
    pub signals: mpsc::Receiver<i32>,
}

/// When dropped, it shows the command's last output and puts the user's terminal back as it was.
pub struct Terminal {
    /// The settings of standard input, if they were changed.
    before: Option<Termios>,
    output_ended: blocking::Receiver<()>,
}

/// This process's streams, with a new terminal in the place of those that are one.
pub fn attach() -> io::Result<(Streams, Option<Terminal>)> {
    let signals = passed_signals()?;
    let mut stdio = [own(io::stdin())?, own(io::stdout())?, own(io::stderr())?];
    let Some(screen) = stdio.iter().rfind(|file| file.is_terminal()).map(own).transpose()? else {
        return Ok((Streams { stdio, signals }, None));
    };

    let (controller, inner) = open_terminal()?;
    let mut settings = termios::tcgetattr(&screen)?;
    // A job in the background would be suspended for touching the keyboard.
    let has_keyboard = termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == getpgrp());
    let before = has_keyboard.then(|| settings.clone());
    // Where other programs write to the screen too, it goes on turning their line feeds into new lines.
    let shares_screen = !has_keyboard || !io::stdout().is_terminal();
    if has_keyboard {
        let mut raw = settings.clone();
        raw.make_raw();
        raw.output_modes.set(OutputModes::OPOST, shares_screen);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let (keyboard, controller) = (File::from(own(io::stdin())?), Arc::clone(&controller));
        thread::spawn(move || copy(&keyboard, &controller));
    }
    let (ending, output_ended) = blocking::channel();
    let terminal = Terminal { before, output_ended };
    if shares_screen {
        settings.output_modes.remove(OutputModes::OPOST);
    }
    termios::tcsetattr(&inner, OptionalActions::Now, &settings)?;
    follow_size(own(&screen)?, Arc::clone(&controller))?;
    thread::spawn(move || (copy(&controller, &File::from(screen)), drop(ending)));

    for file in stdio.iter_mut().filter(|file| file.is_terminal()) {
        *file = own(&inner)?;
    }
    Ok((Streams { stdio, signals }, Some(terminal)))
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.output_ended.recv_timeout(LAST_OUTPUT);
        if let Some(before) = &self.before {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, before);
            // What the terminal answered to the command's queries must not reach the user's shell.
            let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
        }
    }
}

fn passed_signals() -> io::Result<mpsc::Receiver<i32>> {
    let (sender, signals) = mpsc::channel(PASSED_SIGNALS.len());
    for number in PASSED_SIGNALS.map(Signal::as_raw) {
        let (mut received, sender) = (signal(SignalKind::from_raw(number))?, sender.clone());
        tokio::spawn(
            async move { while received.recv().await.is_some() && sender.send(number).await.is_ok() {} },
        );
    }
    Ok(signals)
}

fn own(file: impl AsFd) -> io::Result<OwnedFd> {
    file.as_fd().try_clone_to_owned()
}

fn open_terminal() -> io::Result<(Arc<File>, OwnedFd)> {
    let controller = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    fcntl_setfd(&controller, FdFlags::CLOEXEC)?;
    pty::grantpt(&controller)?;
    pty::unlockpt(&controller)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let inner = rustix::fs::open(pty::ptsname(&controller, Vec::new())?, flags, Mode::empty())?;
    Ok((Arc::new(controller.into()), inner))
}

fn follow_size(screen: OwnedFd, controller: Arc<File>) -> io::Result<()> {
    let mut resized = signal(SignalKind::window_change())?;
    let copy_size = move || termios::tcsetwinsize(&controller, termios::tcgetwinsize(&screen)?);
    copy_size()?;
    tokio::spawn(async move { while resized.recv().await.is_some() && copy_size().is_ok() {} });
    Ok(())
}

fn copy(mut from: &File, mut to: &File) -> io::Result<u64> {
    io::copy(&mut from, &mut to)
}
