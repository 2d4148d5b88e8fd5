import sys

from stream_bayes.cli import main

sys.exit(main())
