//! Finds what each source file imports.
//!
//! An import is any path in a `use`, in code, in a macro's arguments or in an attribute such as
//! `#[serde(with = "crate::x")]`. It is followed through re-exports to the file that defines the
//! item. Test code and doc links import nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::buffer::{Cursor, TokenBuffer};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, Lit, Meta, MetaList, UseTree};

/// What one file imports.
#[derive(Default)]
pub(super) struct Imports {
    pub(super) files: BTreeSet<PathBuf>,
    /// The first names of the paths that lead out of this package.
    pub(super) crates: BTreeSet<String>,
    /// Whether the file does more than declare modules and re-export their items.
    pub(super) has_code: bool,
}

/// The imports of `lib.rs`, `main.rs` and all their modules. `read` gives a file's text, by its
/// path under `src/`.
pub(super) fn of_package(read: &dyn Fn(&Path) -> Option<String>) -> BTreeMap<PathBuf, Imports> {
    let mut package = Package::default();
    for (root, file) in [(LIBRARY, "lib.rs"), (PROGRAM, "main.rs")] {
        package.load(read, vec![root.into()], file.into());
    }
    let mut all = BTreeMap::<_, Imports>::new();
    for (name, module) in &package.modules {
        let imports = all.entry(module.file.clone()).or_default();
        imports.has_code |= module.has_code;
        for path in &module.paths {
            let file = match package.resolve(name, path) {
                Target::Module(target) => &package.modules[&target].file,
                Target::Item(file) => file,
                Target::External(name) => {
                    imports.crates.insert(name);
                    continue;
                }
            };
            if *file != module.file {
                imports.files.insert(file.clone());
            }
        }
    }
    all
}

const LIBRARY: &str = "greenroom";
const PROGRAM: &str = "main";

/// The segments of a path.
type Names = Vec<String>;

#[derive(Default)]
struct Package {
    /// By their full paths, which begin with [`LIBRARY`] or [`PROGRAM`].
    modules: BTreeMap<Names, Module>,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    has_code: bool,
    /// The path behind each name that a `use` brings in.
    uses: BTreeMap<String, Names>,
    paths: BTreeSet<Names>,
}

enum Target<'a> {
    Module(Names),
    /// An item that this file defines.
    Item(&'a PathBuf),
    External(String),
}

impl Package {
    /// Returns false if there is no such file.
    fn load(&mut self, read: &dyn Fn(&Path) -> Option<String>, name: Names, file: PathBuf) -> bool {
        let Some(text) = read(&file) else {
            return false;
        };
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.add(read, name, file, &syntax.items);
        true
    }

    fn add(
        &mut self,
        read: &dyn Fn(&Path) -> Option<String>,
        name: Names,
        file: PathBuf,
        items: &[Item],
    ) {
        let mut module = Module {
            file,
            ..Module::default()
        };
        for item in items.iter().filter(|item| !is_for_tests(attributes(item))) {
            let Item::Mod(child) = item else {
                module.has_code |= !matches!(item, Item::Use(_));
                module.visit_item(item);
                continue;
            };
            let child_name = extended(&name, child.ident.to_string());
            if let Some((_, items)) = &child.content {
                self.add(read, child_name, module.file.clone(), items);
                continue;
            }
            let stem: PathBuf = child_name[1..].iter().collect();
            let is_found = self.load(read, child_name.clone(), stem.with_extension("rs"))
                || self.load(read, child_name, stem.join("mod.rs"));
            assert!(is_found, "the module {stem:?} has no file");
        }
        self.modules.insert(name, module);
    }

    /// What `path` means in the module `from`.
    fn resolve(&self, from: &[String], path: &[String]) -> Target<'_> {
        let first = &path[0];
        let mut target = match first.as_str() {
            "crate" => Target::Module(from[..1].to_vec()),
            LIBRARY => Target::Module(vec![LIBRARY.into()]),
            _ => self
                .look_up(from, first)
                .unwrap_or_else(|| Target::External(first.clone())),
        };
        for name in &path[1..] {
            let Target::Module(module) = &target else {
                break;
            };
            let file = &self.modules[module].file;
            // A glob from another file would bring in names that this cannot follow.
            let own = &self.modules[from].file;
            assert!(name != "*" || file == own, "{own:?} has a glob import");
            target = self.look_up(module, name).unwrap_or(Target::Item(file));
        }
        target
    }

    /// What `name` means in `module`, unless the module itself defines it or does not have it.
    fn look_up(&self, module: &[String], name: &str) -> Option<Target<'_>> {
        let child = extended(module, name.into());
        match name {
            "self" => Some(Target::Module(module.to_vec())),
            "super" => Some(Target::Module(module[..module.len() - 1].to_vec())),
            _ if self.modules.contains_key(&child) => Some(Target::Module(child)),
            _ => {
                let path = self.modules[module].uses.get(name)?;
                // As in `use async_trait::async_trait`, which would otherwise lead to itself.
                if path[0] == name {
                    return Some(Target::External(name.into()));
                }
                Some(self.resolve(module, path))
            }
        }
    }
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let (ident, alias) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&extended(prefix, path.ident.to_string()), &path.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix, tree);
                }
                return;
            }
            UseTree::Glob(_) => {
                self.paths.insert(extended(prefix, "*".into()));
                return;
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        let mut path = prefix.to_vec();
        if ident != "self" {
            path.push(ident.to_string());
        }
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.uses.insert(name, path.clone());
        self.paths.insert(path);
    }

    /// A single name is a local one, or one that a `use` has brought in.
    fn add_path(&mut self, path: Names) {
        if path.len() > 1 {
            self.paths.insert(path);
        }
    }

    /// Finds the paths among tokens that only a macro can parse.
    fn add_tokens(&mut self, mut cursor: Cursor<'_>, strings: Strings) {
        while let Some((_, mut next)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.add_tokens(inside, strings);
            } else if let Some((literal, _)) = cursor.literal() {
                if let (Lit::Str(text), Strings::MayBePaths) = (Lit::new(literal), strings)
                    && let Ok(path) = text.parse::<syn::Path>()
                {
                    self.visit_path(&path);
                }
            } else if let Some((first, _)) = cursor.ident() {
                let mut path = vec![first.to_string()];
                while let Some((name, rest)) = after_separator(next).and_then(Cursor::ident) {
                    path.push(name.to_string());
                    next = rest;
                }
                self.add_path(path);
            }
            cursor = next;
        }
    }
}

/// What the string literals among some tokens are.
#[derive(Clone, Copy)]
enum Strings {
    AreText,
    MayBePaths,
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            _ if is_for_tests(attributes(item)) => {}
            Item::Use(import) => self.add_use(&[], &import.tree),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_for_tests(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    /// `pub(in crate::runtime)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|part| part.ident.to_string());
        self.add_path(names.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        let tokens = TokenBuffer::new2(call.tokens.clone());
        self.add_tokens(tokens.begin(), Strings::AreText);
    }

    fn visit_meta_list(&mut self, list: &MetaList) {
        let tokens = TokenBuffer::new2(list.tokens.clone());
        self.add_tokens(tokens.begin(), Strings::MayBePaths);
    }
}

/// The place after a `::`, if that comes next.
fn after_separator(cursor: Cursor<'_>) -> Option<Cursor<'_>> {
    let (first, cursor) = cursor.punct()?;
    let (second, cursor) = cursor.punct()?;
    (first.as_char() == ':' && second.as_char() == ':').then_some(cursor)
}

fn extended(path: &[String], name: String) -> Names {
    [path, &[name]].concat()
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("cfg") => {
            matches!(list.tokens.to_string().as_str(), "test" | "doctest")
        }
        _ => false,
    })
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}
