# The sentiment of 3,000 review sentences from three sites, through a frozen text encoder.
# UCI Sentiment Labelled Sentences (Kotzias et al., KDD 2015), joined into one file with the columns
# site, label and text.
dataset: ../data/sentences.csv   # or use --set dataset=PATH
data:
  domain_column: site
  text_column: text
model:
  backbone: hf:sentence-transformers/all-MiniLM-L6-v2
  frozen: true
