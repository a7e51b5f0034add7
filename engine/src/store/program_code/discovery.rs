//! Guessing which files a program's code is in, whatever its language, without running it.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use coevo_language::ProgramSettings;

const CODE_EXTENSIONS: [&str; 15] = [
    "py", "sh", "bash", "js", "mjs", "cjs", "ts", "rb", "pl", "lua", "php", "r", "jl", "awk", "jar",
];
/// A line that starts with one of these words loads another file.
const IMPORT_KEYWORDS: [&str; 7] = [
    "import",
    "from",
    "require",
    "require_relative",
    "source",
    ".",
    "include",
];
/// The search of a program's folder stops after about this many files and folders.
const MAX_ENTRIES: usize = 20_000;
/// A line of this length or more is not searched for references.
const MAX_LINE_BYTES: usize = 1000;

/// The code files in a folder and below it, nearest first.
pub(super) fn code_files_under(root: &Path) -> Vec<PathBuf> {
    let mut folders = VecDeque::from([root.to_owned()]);
    let mut files = Vec::new();
    let mut seen = 0;
    while seen < MAX_ENTRIES
        && let Some(folder) = folders.pop_front()
    {
        let Ok(entries) = folder.read_dir() else {
            continue;
        };
        let entries = entries.flatten().take(MAX_ENTRIES);
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        seen += paths.len();
        for path in paths {
            if path.is_dir() {
                if !is_skipped_folder(&path) {
                    folders.push_back(path);
                }
            } else if has_code_extension(&path) {
                files.push(path);
            }
        }
    }
    files
}

/// Hidden folders, links, installed packages, build output and run folders are not the program's own.
fn is_skipped_folder(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || folder.is_symlink()
        || matches!(&*name, "node_modules" | "site-packages" | "target")
        || folder.join("pyvenv.cfg").exists()
        || folder.join("inputs/started.json").exists()
}

/// The code that the program's command names. Arguments that are not code are left out, because they may
/// be files that the program writes.
pub(super) fn entry_points(program: &ProgramSettings, candidates: &[PathBuf]) -> Vec<PathBuf> {
    let folder = &program.folder;
    let mut scripts = Vec::new();
    for pair in program.command.windows(2) {
        let argument = &pair[1];
        match pair[0].as_str() {
            "-m" => {
                let import = format!("import {argument} __main__");
                scripts.extend(referenced_files(&import, folder, candidates));
            }
            // The argument is a command line for a shell, or code that can have imports.
            "-c" | "-lc" | "-e" => {
                let lines = argument.replace(';', "\n");
                scripts.extend(referenced_files(&lines, folder, candidates));
            }
            _ => {
                for suffix in ["", "/__main__.py", "/index.js"] {
                    scripts.push(folder.join(format!("{argument}{suffix}")));
                }
            }
        }
    }
    scripts.retain(|path| is_code(path));

    // An executable that is followed by a script is an interpreter. It is not recorded, because it
    // differs from machine to machine.
    if let Some(executable) = find_executable(program) {
        let is_own_code = if executable.starts_with(folder) {
            is_code(&executable) || scripts.is_empty()
        } else {
            program.command.len() == 1
        };
        if is_own_code {
            scripts.push(executable);
        }
    }
    scripts
}

fn find_executable(program: &ProgramSettings) -> Option<PathBuf> {
    let name = program.command.first()?;
    if name.contains('/') {
        let path = program.folder.join(name).canonicalize().ok()?;
        return path.is_file().then_some(path);
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// The code files that `text`, which is in `folder`, may refer to. Programs find their modules in many
/// ways, so any of the `candidates` that has a name which the text mentions is included.
pub(super) fn referenced_files(text: &str, folder: &Path, candidates: &[PathBuf]) -> Vec<PathBuf> {
    let references = References::scan(text);
    let paths = references.paths.iter().map(|path| folder.join(path));
    let by_name = candidates.iter().filter(|path| references.names(path));
    paths
        .chain(by_name.cloned())
        .filter(|path| is_code(path))
        .collect()
}

/// The words of a text that may refer to other code.
#[derive(Default)]
struct References<'a> {
    /// These are relative to the text's folder, and most of them do not exist.
    paths: Vec<String>,
    file_names: HashSet<&'a str>,
    module_names: HashSet<&'a str>,
}

impl<'a> References<'a> {
    fn scan(text: &'a str) -> Self {
        let mut references = Self::default();
        // Whether the previous line left an import unfinished.
        let mut continued = false;
        for line in text.lines() {
            if line.len() >= MAX_LINE_BYTES || line.trim_start().starts_with('#') {
                continue;
            }
            let words: Vec<_> = line
                .split(|c: char| !c.is_alphanumeric() && !"_./-".contains(c))
                .filter(|word| !word.is_empty())
                .collect();
            let has_keyword = words
                .first()
                .is_some_and(|word| IMPORT_KEYWORDS.contains(word));
            let is_import = continued || has_keyword || words.contains(&"require");
            continued = is_import
                && !line.contains([')', '}'])
                && (continued || line.trim_end().ends_with(['(', '{', '\\']));
            for word in words {
                if is_import {
                    references.add_module(word);
                }
                if is_import || has_code_extension(Path::new(word)) {
                    references.add_file(word);
                }
            }
        }
        references
    }

    fn add_module(&mut self, word: &'a str) {
        self.module_names.extend(word.split(['.', '/']));
        let path = word.trim_start_matches('/');
        // In a Python import, each leading dot after the first goes up one folder.
        let module = path.trim_start_matches('.');
        let leading_dots = path.len() - module.len();
        let up = "../".repeat(leading_dots.saturating_sub(1));
        self.paths
            .push(format!("{up}{}.py", module.replace('.', "/")));
        self.paths.push(format!("{path}.js"));
    }

    fn add_file(&mut self, word: &'a str) {
        self.file_names.extend(word.rsplit('/').next());
        self.paths.push(word.trim_start_matches('/').to_owned());
    }

    /// Whether the text mentions this file's name, or imports a module that has its name.
    fn names(&self, path: &Path) -> bool {
        let module = match path.file_stem().and_then(OsStr::to_str) {
            Some("__init__" | "__main__" | "index") => path.parent().and_then(file_name),
            stem => stem,
        };
        module.is_some_and(|module| self.module_names.contains(module))
            || file_name(path).is_some_and(|name| self.file_names.contains(name))
    }
}

fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

fn is_code(path: &Path) -> bool {
    path.is_file() && (has_code_extension(path) || has_shebang(path))
}

fn has_code_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    CODE_EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

fn has_shebang(path: &Path) -> bool {
    let mut start = [0; 2];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"#!"
}
