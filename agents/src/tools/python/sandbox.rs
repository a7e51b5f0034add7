//! The bubblewrap command and the seccomp filter that isolate the interpreter.

use std::path::{Path, PathBuf};

use tokio::process::Command;

/// The limit on the size of `/tmp`, and on that of any one file.
pub(super) const MAX_SCRATCH_BYTES: u64 = 16 << 20;

const SYSTEM_LIBRARIES: [&str; 5] = [
    "/usr/lib",
    "/usr/lib64",
    "/lib",
    "/lib64",
    "/etc/ld.so.cache",
];

pub(super) struct Sandbox {
    /// The folder in which the interpreter is installed.
    prefix: PathBuf,
    /// Bubblewrap can limit the size of `/tmp` from version 0.7 on.
    can_limit_tmp: bool,
}

impl Sandbox {
    pub async fn new(prefix: PathBuf) -> Self {
        let help = Command::new("bwrap")
            .arg("--help")
            .kill_on_drop(true)
            .output()
            .await;
        let can_limit_tmp =
            help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--size"));
        Self {
            prefix,
            can_limit_tmp,
        }
    }

    /// A command that runs `executable` in the sandbox. `folder` is a private one, outside the sandbox.
    pub fn command(&self, executable: &Path, folder: &Path) -> std::io::Result<Command> {
        let filter = folder.join("seccomp");
        std::fs::write(&filter, seccomp_filter())?;
        // bubblewrap reads the filter from a descriptor, and only a shell opens one without `unsafe`.
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", r#"exec bwrap "$@" 3<"$0""#])
            .arg(filter)
            .args(["--unshare-all", "--die-with-parent", "--new-session"])
            .args(["--cap-drop", "ALL"])
            .args(["--seccomp", "3"])
            .args(["--dev", "/dev"]);
        if self.can_limit_tmp {
            command.args(["--size", &MAX_SCRATCH_BYTES.to_string(), "--tmpfs", "/tmp"]);
        } else {
            // An unlimited `/tmp` would let the code fill the memory, so this one is read-only.
            command.args(["--dir", "/tmp"]);
        }
        let mut readable = Vec::from(SYSTEM_LIBRARIES.map(PathBuf::from));
        readable.push(self.prefix.join("lib"));
        readable.push(self.prefix.join("lib64"));
        readable.push(executable.to_owned());
        for path in &readable {
            command.arg("--ro-bind-try").args([path, path]);
        }
        command
            .args(["--remount-ro", "/dev"])
            .args(["--remount-ro", "/"])
            .args(["--chdir", "/tmp"])
            .args(["--unsetenv", "PATH"])
            .arg(executable);
        Ok(command)
    }
}

/// The numbers that differ between processor architectures.
struct Architecture {
    audit_id: u32,
    clone_syscall: u32,
    /// These are `clone3`, `unshare`, `shmget` and `msgget`, and on x86-64 also `fork` and `vfork`.
    denied_syscalls: &'static [u32],
}

const ARCHITECTURE: Architecture = if cfg!(target_arch = "aarch64") {
    Architecture {
        audit_id: 0xc000_00b7,
        clone_syscall: 220,
        denied_syscalls: &[435, 97, 194, 186],
    }
} else {
    Architecture {
        audit_id: 0xc000_003e,
        clone_syscall: 56,
        denied_syscalls: &[435, 272, 29, 68, 57, 58],
    }
};

/// A filter, in classic BPF, that denies new processes, new namespaces and System V memory. Threads are
/// allowed, because they share the one address space.
fn seccomp_filter() -> Vec<u8> {
    // The operations.
    const LOAD: u16 = 0x20;
    const IF_EQUAL: u16 = 0x15;
    const IF_AT_LEAST: u16 = 0x35;
    const IF_ANY_BIT: u16 = 0x45;
    const RETURN: u16 = 0x06;
    // The offsets of the fields of the kernel's `seccomp_data`.
    const SYSCALL: u32 = 0;
    const AUDIT_ID: u32 = 4;
    const FIRST_ARGUMENT: u32 = 16;

    const ALLOW: u32 = 0x7fff_0000;
    /// This error makes the C library fall back from `clone3` to `clone`.
    const FAIL_WITH_ENOSYS: u32 = 0x0005_0026;
    /// The x32 ABI has the same system calls under numbers from here on.
    const FIRST_X32_SYSCALL: u32 = 1 << 30;
    const CLONE_THREAD: u32 = 0x1_0000;

    // An instruction is an operation, how many instructions to skip if it is true and if it is false,
    // and an operand.
    let deny = (RETURN, 0, 0, FAIL_WITH_ENOSYS);
    let mut program: Vec<(u16, u8, u8, u32)> = vec![
        (LOAD, 0, 0, AUDIT_ID),
        (IF_EQUAL, 1, 0, ARCHITECTURE.audit_id),
        deny,
        (LOAD, 0, 0, SYSCALL),
        (IF_AT_LEAST, 0, 1, FIRST_X32_SYSCALL),
        deny,
    ];
    for &syscall in ARCHITECTURE.denied_syscalls {
        program.extend([(IF_EQUAL, 0, 1, syscall), deny]);
    }
    program.extend([
        (IF_EQUAL, 0, 3, ARCHITECTURE.clone_syscall),
        (LOAD, 0, 0, FIRST_ARGUMENT),
        (IF_ANY_BIT, 1, 0, CLONE_THREAD),
        deny,
        (RETURN, 0, 0, ALLOW),
    ]);

    let mut bytes = Vec::new();
    for (operation, skip_if_true, skip_if_false, operand) in program {
        bytes.extend(operation.to_ne_bytes());
        bytes.extend([skip_if_true, skip_if_false]);
        bytes.extend(operand.to_ne_bytes());
    }
    bytes
}
