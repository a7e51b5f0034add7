//! A model's tokenizer: text to ids, where the caller says which spans are special tokens.

use std::collections::HashMap;
use std::ops::Range as Span;

use serde_json::{Map, Value};
use tokenizers::normalizer::Range;
use tokenizers::{
    AddedToken, Model, ModelWrapper, NormalizedString, Normalizer, NormalizerWrapper,
    OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, Token, Tokenizer,
};

const NAMED: [&str; 7] = [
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

pub(crate) struct Vocabulary {
    tokenizer: Tokenizer,
    /// `bos_token` and the like, as a chat template sees them.
    pub named: Map<String, Value>,
    /// By content.
    pub special: HashMap<String, (u32, AddedToken)>,
    /// For each added token that is not special, whether it is looked for in normalized text.
    ordinary: HashMap<u32, bool>,
}

/// A token as transformers saves it: its text, or an object with that as `content`.
fn saved_token(saved: &Value) -> Option<AddedToken> {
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
fn listed_tokens(settings: &Value) -> Result<Vec<AddedToken>, String> {
    let mut listed = Vec::new();
    for (id, saved) in settings["added_tokens_decoder"]
        .as_object()
        .into_iter()
        .flatten()
    {
        listed.push(id.parse::<u32>().ok().zip(saved_token(saved)).ok_or_else(|| {
            format!("tokenizer_config.json: `added_tokens_decoder.{id}` is not an id with a token")
        })?);
    }
    listed.sort_by_key(|(id, _)| *id);
    Ok(listed.into_iter().map(|(_, token)| token).collect())
}

impl Vocabulary {
    /// `settings` is `tokenizer_config.json`, and `specials` is `special_tokens_map.json`. The tokens
    /// that they name and `ends` are special, whatever `tokenizer.json` says.
    pub fn new(
        text: &str,
        settings: &Value,
        specials: &Value,
        ends: &[u64],
    ) -> Result<Self, String> {
        let faulty = |error| format!("tokenizer.json: {error}");
        // The library panics on some damaged files.
        let mut tokenizer = std::panic::catch_unwind(|| Tokenizer::from_bytes(text))
            .unwrap_or_else(|_| Err("it is damaged".into()))
            .map_err(faulty)?;
        if matches!(tokenizer.get_model(), ModelWrapper::BPE(bpe) if bpe.dropout > Some(0.0)) {
            return Err("tokenizer.json: `model.dropout` is not supported; set it to null".into());
        }
        if settings["split_special_tokens"] == true {
            return Err(
                "tokenizer_config.json: `split_special_tokens` = true is not supported".into(),
            );
        }
        tokenizer.with_padding(None);
        tokenizer.with_truncation(None).map_err(faulty)?;
        tokenizer
            .add_tokens(listed_tokens(settings)?)
            .map_err(faulty)?;

        let mut named = Map::new();
        let mut marked = Vec::new();
        for name in NAMED {
            if let Some(token) = saved_token(&settings[name]).or(saved_token(&specials[name])) {
                named.insert(name.to_owned(), token.content.clone().into());
                marked.push(token);
            }
        }
        let mut wanted = marked.clone();
        for file in [settings, specials] {
            for list in [
                &file["additional_special_tokens"],
                &file["extra_special_tokens"],
            ] {
                let values = list.as_object().into_iter().flat_map(Map::values);
                let items = list.as_array().into_iter().flatten().chain(values);
                wanted.extend(items.filter_map(saved_token));
            }
        }
        let known = tokenizer.get_added_vocabulary().get_vocab();
        wanted.retain(|token| !known.contains_key(&token.content));
        let wanted = wanted.into_iter().map(|token| token.special(true));
        tokenizer.add_tokens(wanted).map_err(faulty)?;

        let mut special = HashMap::new();
        let mut ordinary = HashMap::new();
        for (id, token) in tokenizer.get_added_tokens_decoder() {
            let is_named = marked.iter().any(|named| named.content == token.content);
            if token.special || is_named || ends.contains(&id.into()) {
                special.insert(token.content.clone(), (id, token));
            } else {
                ordinary.insert(id, token.normalized);
            }
        }
        Ok(Self {
            tokenizer,
            named,
            special,
            ordinary,
        })
    }

    pub fn end_token(&self) -> Option<u32> {
        self.tokenizer
            .token_to_id(self.named.get("eos_token")?.as_str()?)
    }

    pub fn spelling(&self, id: u32) -> Option<String> {
        self.tokenizer.id_to_token(id)
    }

    /// The special tokens that the tokenizer puts before any text, such as BOS.
    pub fn opening(&self, settings: &Value) -> String {
        let bos = self.named.get("bos_token").and_then(Value::as_str);
        match (settings["add_bos_token"].as_bool(), bos) {
            (Some(false), _) => String::new(),
            (Some(true), Some(bos)) => bos.to_owned(),
            _ => {
                let encoded = self.tokenizer.encode("a", true).unwrap_or_default();
                let tokens = encoded
                    .get_tokens()
                    .iter()
                    .zip(encoded.get_special_tokens_mask());
                let added = tokens.take_while(|(_, added)| **added == 1);
                added.map(|(token, _)| token.as_str()).collect()
            }
        }
    }

    /// The tokenizer's own pipeline, with `pieces` in place of its search for special tokens. They
    /// stay parts of one string because SentencePiece marks only the start of the whole.
    pub fn encode(&self, text: &str, pieces: &[Piece]) -> tokenizers::Result<Vec<u32>> {
        let mut string = PreTokenizedString::from(text);
        string.split(|_, whole| Ok(cut(&whole, pieces)))?;
        self.find_ordinary(&mut string, false)?;
        if let Some(normalizer) = self.tokenizer.get_normalizer() {
            string.normalize(|piece| normalizer.normalize(piece))?;
        }
        self.find_ordinary(&mut string, true)?;
        if let Some(splitter) = self.tokenizer.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut string)?;
        }
        string.tokenize(|piece| self.tokenizer.get_model().tokenize(piece.get()))?;
        let splits = string.get_splits(OffsetReferential::Normalized, OffsetType::None);
        let tokens = splits
            .into_iter()
            .flat_map(|split| split.2.iter().flatten());
        Ok(tokens.map(|token| token.id).collect())
    }

    /// Cuts out the added tokens that are not special: those of raw text, or those of normalized.
    fn find_ordinary(
        &self,
        string: &mut PreTokenizedString,
        normalized: bool,
    ) -> tokenizers::Result<()> {
        if !self.ordinary.values().any(|&own| own == normalized) {
            return Ok(());
        }
        let added = self.tokenizer.get_added_vocabulary();
        string.split(|_, whole| {
            let found = added.extract_and_normalize(None::<&NormalizerWrapper>, whole.get());
            let mut pieces = Vec::new();
            let mut done = 0;
            for (_, (start, end), tokens) in
                found.get_splits(OffsetReferential::Original, OffsetType::Byte)
            {
                let id = tokens.iter().flatten().next().map(|token| token.id);
                if id.and_then(|id| self.ordinary.get(&id)) == Some(&normalized) {
                    pieces.extend([(done..start.max(done), None), (start..end, id)]);
                    done = end;
                }
            }
            pieces.push((done..whole.len(), None));
            Ok(cut(&whole, &pieces))
        })
    }

    pub fn decode(&self, ids: &[u32], skip_special: bool) -> tokenizers::Result<String> {
        self.tokenizer.decode(ids, skip_special)
    }
}

fn cut(whole: &NormalizedString, pieces: &[Piece]) -> Vec<(NormalizedString, Option<Vec<Token>>)> {
    let filled = pieces.iter().filter(|(span, _)| !span.is_empty());
    let parts = filled.filter_map(|(span, id)| {
        let token = id.map(|id| vec![Token::new(id, String::new(), (0, span.len()))]);
        Some((whole.slice(Range::Normalized(span.clone()))?, token))
    });
    parts.collect()
}
