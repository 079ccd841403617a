# The models that read text, with the encoder and its settings searched together with their own. It requires the text
# extra, and downloads two pretrained models. --set encoder=count --set encoders=count,word2vec avoids the downloads.
models:
  tally: &one_encoder
    default_ranges: true
    needs: text
    encoder: [count, word2vec, doc2vec, distilbert, sentence_transformer, bertopic]
    text_width: [32, 64, 128]
    max_words: {choices: [500, 2000], when: {encoder: count}}
    vector_size: {choices: [50, 100], when: {encoder: [word2vec, doc2vec]}}
    topic_size: {choices: [3, 10], when: {encoder: bertopic}}
  nlp_dkt: *one_encoder
  nlp_post: *one_encoder
  hybrid_sum: &multiple_encoders
    default_ranges: true
    encoders:
      - count,word2vec
      - count,sentence_transformer
      - count,distilbert,word2vec
      - distilbert,sentence_transformer,word2vec
      - distilbert,bertopic,word2vec
  hybrid_concat: *multiple_encoders
