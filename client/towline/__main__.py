from towline._starting import lasting_imports

with lasting_imports():
    from towline.cli import main

if __name__ == "__main__":
    main()
