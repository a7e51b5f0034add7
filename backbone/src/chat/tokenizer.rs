//! A model's tokenizer. It never looks for special tokens in a text: the caller says where they
//! are.

use std::collections::HashMap;
use std::ops::Range as Span;

use serde_json::{Map, Value};
use tokenizers::normalizer::Range;
use tokenizers::{
    AddedToken, Model, ModelWrapper, NormalizedString, Normalizer, NormalizerWrapper,
    OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, Token,
};

/// The special tokens that a chat template can refer to by name.
const TOKEN_NAMES: [&str; 7] = [
    "bos_token",
    "eos_token",
    "unk_token",
    "sep_token",
    "pad_token",
    "cls_token",
    "mask_token",
];

/// A part of a text, and its id if it is one added token.
pub(crate) type Piece = (Span<usize>, Option<u32>);

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// `bos_token` and the like, as a chat template sees them.
    pub named_tokens: Map<String, Value>,
    /// Each special token's id and settings, by its text.
    pub special_tokens: HashMap<String, (u32, AddedToken)>,
    /// For each added token that is not special, whether it is looked for in normalized text.
    ordinary_tokens: HashMap<u32, bool>,
}

/// A token as transformers saves it: its text, or an object with that as `content`.
fn parse_token(saved: &Value) -> Option<AddedToken> {
    let content = saved.as_str().or(saved["content"].as_str())?;
    let flag = |name: &str| saved[name].as_bool();
    let special = flag("special").unwrap_or(saved.is_string());
    let token = AddedToken::from(content, special)
        .single_word(flag("single_word").unwrap_or(false))
        .lstrip(flag("lstrip").unwrap_or(false))
        .rstrip(flag("rstrip").unwrap_or(false));
    Some(token.normalized(flag("normalized").unwrap_or(!special)))
}

/// The tokens of `added_tokens_decoder`, in the order of their ids.
fn listed_tokens(tokenizer_config: &Value) -> Result<Vec<AddedToken>, String> {
    let mut listed = Vec::new();
    let entries = tokenizer_config["added_tokens_decoder"].as_object();
    for (id, saved) in entries.into_iter().flatten() {
        let Some(entry) = id.parse::<u32>().ok().zip(parse_token(saved)) else {
            return Err(format!(
                "tokenizer_config.json: `added_tokens_decoder.{id}` is not an id with a token"
            ));
        };
        listed.push(entry);
    }
    listed.sort_by_key(|(id, _)| *id);
    Ok(listed.into_iter().map(|(_, token)| token).collect())
}

/// The unnamed special tokens in one of the configuration files, which holds them in lists or maps.
fn extra_special_tokens(file: &Value) -> impl Iterator<Item = AddedToken> {
    ["additional_special_tokens", "extra_special_tokens"]
        .into_iter()
        .flat_map(|key| {
            let items = file[key].as_array().into_iter().flatten();
            items.chain(file[key].as_object().into_iter().flat_map(Map::values))
        })
        .filter_map(parse_token)
}

fn invalid(error: tokenizers::Error) -> String {
    format!("tokenizer.json: {error}")
}

/// Parses `tokenizer.json`, and adds the tokens that `tokenizer_config.json` lists.
pub(crate) fn load(text: &str, tokenizer_config: &Value) -> Result<tokenizers::Tokenizer, String> {
    // The library panics on some damaged files.
    let mut inner = std::panic::catch_unwind(|| tokenizers::Tokenizer::from_bytes(text))
        .unwrap_or_else(|_| Err("it is damaged".into()))
        .map_err(invalid)?;
    if matches!(inner.get_model(), ModelWrapper::BPE(bpe) if bpe.dropout > Some(0.0)) {
        return Err("tokenizer.json: `model.dropout` is not supported; set it to null".into());
    }
    if tokenizer_config["split_special_tokens"] == true {
        return Err("tokenizer_config.json: `split_special_tokens` = true is not supported".into());
    }
    inner.with_padding(None);
    inner.with_truncation(None).map_err(invalid)?;
    inner
        .add_tokens(listed_tokens(tokenizer_config)?)
        .map_err(invalid)?;
    Ok(inner)
}

impl Tokenizer {
    /// The first three arguments are the contents of the files with those names. The tokens that
    /// the latter two name, and `eos_ids`, are special whatever `tokenizer.json` says.
    pub fn new(
        tokenizer_json: &str,
        tokenizer_config: &Value,
        special_tokens_map: &Value,
        eos_ids: &[u64],
    ) -> Result<Self, String> {
        let mut inner = load(tokenizer_json, tokenizer_config)?;

        let mut named_tokens = Map::new();
        let mut to_add = Vec::new();
        for name in TOKEN_NAMES {
            if let Some(token) =
                parse_token(&tokenizer_config[name]).or(parse_token(&special_tokens_map[name]))
            {
                named_tokens.insert(name.to_owned(), token.content.clone().into());
                to_add.push(token);
            }
        }
        to_add.extend(extra_special_tokens(tokenizer_config));
        to_add.extend(extra_special_tokens(special_tokens_map));
        let known = inner.get_added_vocabulary().get_vocab();
        to_add.retain(|token| !known.contains_key(&token.content));
        let to_add = to_add.into_iter().map(|token| token.special(true));
        inner.add_tokens(to_add).map_err(invalid)?;

        let mut special_tokens = HashMap::new();
        let mut ordinary_tokens = HashMap::new();
        for (id, token) in inner.get_added_tokens_decoder() {
            let is_named = named_tokens.values().any(|text| *text == token.content);
            if token.special || is_named || eos_ids.contains(&id.into()) {
                special_tokens.insert(token.content.clone(), (id, token));
            } else {
                ordinary_tokens.insert(id, token.normalized);
            }
        }
        Ok(Self {
            inner,
            named_tokens,
            special_tokens,
            ordinary_tokens,
        })
    }

    pub fn eos_id(&self) -> Option<u32> {
        self.inner
            .token_to_id(self.named_tokens.get("eos_token")?.as_str()?)
    }

    pub fn has_same_tokens(&self, other: &Tokenizer) -> bool {
        self.inner.get_vocab(true) == other.inner.get_vocab(true)
    }

    pub fn id_to_token(&self, id: u32) -> Option<String> {
        self.inner.id_to_token(id)
    }

    /// The special tokens that the tokenizer puts before any text, such as BOS.
    pub fn special_prefix(&self, tokenizer_config: &Value) -> String {
        let bos = self.named_tokens.get("bos_token").and_then(Value::as_str);
        match (tokenizer_config["add_bos_token"].as_bool(), bos) {
            (Some(false), _) => String::new(),
            (Some(true), Some(bos)) => bos.to_owned(),
            _ => {
                let encoded = self.inner.encode("a", true).unwrap_or_default();
                let tokens = encoded
                    .get_tokens()
                    .iter()
                    .zip(encoded.get_special_tokens_mask());
                let added = tokens.take_while(|(_, added)| **added == 1);
                added.map(|(token, _)| token.as_str()).collect()
            }
        }
    }

    /// Runs the tokenizer's own pipeline, but uses `pieces` instead of searching for special
    /// tokens. The pieces are not encoded one by one, because SentencePiece adds its word marker
    /// only at the start of the whole text.
    pub fn encode(&self, text: &str, pieces: &[Piece]) -> tokenizers::Result<Vec<u32>> {
        let mut string = PreTokenizedString::from(text);
        string.split(|_, whole| Ok(split_pieces(&whole, pieces)))?;
        self.split_ordinary_tokens(&mut string, false)?;
        if let Some(normalizer) = self.inner.get_normalizer() {
            string.normalize(|piece| normalizer.normalize(piece))?;
        }
        self.split_ordinary_tokens(&mut string, true)?;
        if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut string)?;
        }
        string.tokenize(|piece| self.inner.get_model().tokenize(piece.get()))?;
        let splits = string.get_splits(OffsetReferential::Normalized, OffsetType::None);
        let tokens = splits
            .into_iter()
            .flat_map(|split| split.2.iter().flatten());
        Ok(tokens.map(|token| token.id).collect())
    }

    /// Splits off the added tokens that are not special. Some of them are matched before the text
    /// is normalized and some after, and `normalized` says which are wanted.
    fn split_ordinary_tokens(
        &self,
        string: &mut PreTokenizedString,
        normalized: bool,
    ) -> tokenizers::Result<()> {
        if !self
            .ordinary_tokens
            .values()
            .any(|&flag| flag == normalized)
        {
            return Ok(());
        }
        let added = self.inner.get_added_vocabulary();
        string.split(|_, whole| {
            let found = added.extract_and_normalize(None::<&NormalizerWrapper>, whole.get());
            let mut pieces = Vec::new();
            let mut done = 0;
            for (_, (start, end), tokens) in
                found.get_splits(OffsetReferential::Original, OffsetType::Byte)
            {
                let id = tokens.iter().flatten().next().map(|token| token.id);
                if id.and_then(|id| self.ordinary_tokens.get(&id)) == Some(&normalized) {
                    pieces.extend([(done..start.max(done), None), (start..end, id)]);
                    done = end;
                }
            }
            pieces.push((done..whole.len(), None));
            Ok(split_pieces(&whole, &pieces))
        })
    }

    pub fn decode(&self, ids: &[u32], skip_special: bool) -> tokenizers::Result<String> {
        self.inner.decode(ids, skip_special)
    }
}

fn split_pieces(
    whole: &NormalizedString,
    pieces: &[Piece],
) -> Vec<(NormalizedString, Option<Vec<Token>>)> {
    let non_empty = pieces.iter().filter(|(span, _)| !span.is_empty());
    let parts = non_empty.filter_map(|(span, id)| {
        let token = id.map(|id| vec![Token::new(id, String::new(), (0, span.len()))]);
        Some((whole.slice(Range::Normalized(span.clone()))?, token))
    });
    parts.collect()
}
