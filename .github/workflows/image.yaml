name: image
on:
  push: {branches: [main]}
  pull_request:
permissions:
  contents: read
jobs:
  demo:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker build -f docker/Dockerfile -t lesionwise .
      - name: Run the demo offline, as the image's own user
        run: docker run --rm --init --network none lesionwise lesionwise demo
