//! Finds fixtures in the repository, and reads and copies folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub fn repo_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// One of the tiny Hugging Face model folders that the backbone's tests use.
pub fn reference_model(name: &str) -> PathBuf {
    repo_path("backbone/tests/reference").join(name)
}

/// The same folder as a quoted TOML string, for use in a setting.
pub fn reference_model_toml(name: &str) -> String {
    Value::from(reference_model(name).to_str().unwrap()).to_string()
}

/// The names in a folder that start with `prefix`.
pub fn entry_names(folder: &Path, prefix: &str) -> BTreeSet<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .filter(|name| name.starts_with(prefix))
        .collect()
}

/// Every file under a folder, by its relative path.
pub fn read_tree(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut all = BTreeMap::new();
    for name in entry_names(folder, "") {
        let path = folder.join(&name);
        if path.is_dir() {
            let inner = read_tree(&path).into_iter();
            all.extend(inner.map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)));
        } else {
            all.insert(name, fs::read(path).unwrap());
        }
    }
    all
}

pub fn copy_dir(from: &Path, to: &Path) {
    for (name, bytes) in read_tree(from) {
        fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        fs::write(to.join(name), bytes).unwrap();
    }
}

/// Copies the files of a reference model or adapter, without its subfolders.
pub fn copy_reference(name: &str, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(reference_model(name)).unwrap().flatten() {
        if entry.path().is_file() {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
